//! The Markdown of the manual, as far as its tests need it.

use std::fs;

use freshet_tests::settings;

pub struct Page {
    /// From the root of the repository.
    pub path: String,
    pub text: String,
}

/// A fenced block.
pub struct Block {
    pub language: String,
    /// The words after the language, which a reader does not see.
    marks: Vec<String>,
    pub body: String,
}

impl Block {
    pub fn has(&self, mark: &str) -> bool {
        self.marks.iter().any(|it| it == mark)
    }

    /// From a mark `name=value`.
    pub fn value(&self, name: &str) -> Option<&str> {
        self.marks.iter().find_map(|it| it.strip_prefix(name)?.strip_prefix('='))
    }
}

impl Page {
    pub fn read(path: &str) -> Page {
        let text = fs::read_to_string(settings::repository().join(path)).expect(path);
        Page { path: path.to_owned(), text }
    }

    pub fn all() -> Vec<Page> {
        let mut pages =
            Vec::from(["README.md", "CHANGELOG.md", "examples/README.md"].map(Page::read));
        let mut folders = vec!["docs".to_owned()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(settings::repository().join(&folder)).unwrap() {
                let entry = entry.unwrap();
                let path = format!("{folder}/{}", entry.file_name().display());
                if entry.path().is_dir() {
                    folders.push(path);
                } else if path.ends_with(".md") {
                    pages.push(Page::read(&path));
                }
            }
        }
        pages.sort_by(|a, b| a.path.cmp(&b.path));
        pages
    }

    pub fn blocks(&self) -> Vec<Block> {
        let block = |fenced: &str| {
            let (head, body) = fenced.split_once('\n').unwrap_or((fenced, ""));
            let mut words = head.split_whitespace().map(str::to_owned);
            let language = words.next().unwrap_or_default();
            Block { language, marks: words.collect(), body: format!("{body}\n") }
        };
        self.text.split("\n```").skip(1).step_by(2).map(block).collect()
    }

    /// The lines outside of fenced and indented blocks.
    pub fn prose(&self) -> impl Iterator<Item = &str> {
        let lines = self.text.split("\n```").step_by(2).flat_map(str::lines);
        lines.filter(|line| !line.starts_with("    "))
    }

    /// The text under a heading of the second level, up to the next.
    pub fn section(&self, heading: &str) -> Option<&str> {
        self.text.split("\n## ").find_map(|it| it.strip_prefix(heading)?.strip_prefix('\n'))
    }
}

/// What a piece of Markdown has between backticks.
pub fn code_spans(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}
