// A transparent text area over a coloured copy of its text, with a list of completions.

import { h, show } from "../ui/dom";
import type { Completer, Suggestion } from "./completion";
import { highlighted } from "./highlight";
import type { Span } from "./tokens";

/** Completion reads the whole text at each key. */
const MAX_COMPLETED = 50_000;

export class Editor {
  private readonly copy = h("pre", { "aria-hidden": true });
  private readonly input = h("textarea", {
    "aria-label": "SQL",
    "aria-autocomplete": "list",
    "aria-controls": "completions",
    placeholder: "SELECT …",
    spellcheck: "false",
    autocapitalize: "off",
    autocomplete: "off",
  });
  private readonly list = h("ul", {
    id: "completions",
    role: "listbox",
    "aria-label": "Completions",
    hidden: true,
  });
  readonly element = h("div", { class: "editor" }, h("div", {}, this.copy, this.input), this.list);
  private offer: { start: number; suggestions: Suggestion[] } = { start: 0, suggestions: [] };
  private chosen = 0;
  /** Enter starts a new line unless the list has been asked for or moved in. */
  private isDeliberate = false;

  constructor(
    private readonly completer: Completer,
    onChange: (text: string) => void,
  ) {
    this.input.addEventListener("input", (event) => {
      this.paint();
      onChange(this.text);
      if (
        event.inputType === "insertText" ||
        (!this.list.hidden && event.inputType === "deleteContentBackward")
      )
        this.complete(false);
      else this.closeList();
    });
    this.input.addEventListener("keydown", (event) => this.press(event));
    for (const name of ["blur", "pointerdown"])
      this.input.addEventListener(name, () => this.closeList());
  }

  get text(): string {
    return this.input.value;
  }

  set text(text: string) {
    this.input.value = text;
    this.input.dispatchEvent(new InputEvent("input"));
  }

  /** The selection, or else everything. */
  get span(): Span {
    const { selectionStart: start, selectionEnd: end } = this.input;
    return start === end
      ? { text: this.text, start: 0 }
      : { text: this.text.slice(start, end), start };
  }

  focus(caret?: number): void {
    this.input.focus();
    if (caret !== undefined) this.input.setSelectionRange(caret, caret);
  }

  paint(errorAt?: number): void {
    // Without a character after it, a last empty line has no height.
    show(this.copy, highlighted(this.text, errorAt), " ");
    this.copy.querySelector("mark")?.scrollIntoView({ block: "nearest" });
  }

  private complete(isAsked: boolean): void {
    if (this.text.length > MAX_COMPLETED) return;
    this.offer = this.completer.suggest(this.text, this.input.selectionStart, isAsked);
    if (this.offer.suggestions.length === 0) return this.closeList();
    const option = (suggestion: Suggestion, index: number): HTMLElement => {
      const onpointerdown = (event: PointerEvent): void => {
        event.preventDefault();
        this.accept(suggestion);
      };
      return h(
        "li",
        { id: `completion-${index}`, role: "option", onpointerdown },
        h("span", {}, suggestion.text),
        h("small", {}, suggestion.detail),
      );
    };
    show(this.list, ...this.offer.suggestions.map(option));
    [this.list.hidden, this.isDeliberate] = [false, isAsked];
    const { left, bottom } = this.boxAt(this.offer.start);
    this.list.style.left = `${Math.max(Math.min(left - 8, innerWidth - this.list.offsetWidth - 8), 0)}px`;
    this.list.style.top = `${bottom + 4}px`;
    this.choose(0);
  }

  /** Where the character at this offset is on the screen. */
  private boxAt(offset: number): DOMRect {
    const [texts, range] = [
      document.createTreeWalker(this.copy, NodeFilter.SHOW_TEXT),
      new Range(),
    ];
    for (
      let rest = offset, node;
      (node = texts.nextNode()) instanceof Text && rest >= 0;
      rest -= node.length
    ) {
      if (rest >= node.length) continue;
      range.setStart(node, rest);
      range.setEnd(node, rest + 1);
    }
    return range.getBoundingClientRect();
  }

  private choose(index: number): void {
    const options = [...this.list.children];
    this.chosen = (index + options.length) % options.length;
    options.forEach((option, at) => (option.ariaSelected = String(at === this.chosen)));
    options[this.chosen]?.scrollIntoView({ block: "nearest" });
    this.input.setAttribute("aria-activedescendant", `completion-${this.chosen}`);
  }

  private accept({ text }: Suggestion): void {
    this.input.setSelectionRange(this.offer.start, this.input.selectionStart);
    // eslint-disable-next-line @typescript-eslint/no-deprecated -- Nothing else keeps the undo history.
    document.execCommand("insertText", false, text);
    this.closeList();
  }

  private closeList(): void {
    this.list.hidden = true;
    this.input.removeAttribute("aria-activedescendant");
  }

  private press(event: KeyboardEvent): void {
    const { key } = event;
    const suggestion = this.offer.suggestions[this.chosen];
    const isPlain = !event.ctrlKey && !event.metaKey && !event.shiftKey;
    if (event.ctrlKey && key === " ") this.complete(true);
    else if (this.list.hidden || !suggestion || event.isComposing) return;
    else if (key === "ArrowDown" || key === "ArrowUp") {
      this.isDeliberate = true;
      this.choose(this.chosen + (key === "ArrowDown" ? 1 : -1));
    } else if (isPlain && (key === "Tab" || (key === "Enter" && this.isDeliberate)))
      this.accept(suggestion);
    else if (key === "Escape") this.closeList();
    else {
      if (key.length > 1 && key !== "Backspace" && key !== "Shift") this.closeList();
      return;
    }
    event.preventDefault();
  }
}
