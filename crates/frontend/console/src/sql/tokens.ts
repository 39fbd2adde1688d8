// Enough of PostgreSQL's lexical rules to colour a text, and to find its statements.

export type TokenKind = "comment" | "string" | "quoted" | "number" | "word" | "space" | "symbol";

export interface Token {
  kind: TokenKind;
  text: string;
  start: number;
}

/** A part of the editor's text. */
export interface Span {
  text: string;
  start: number;
}

const RULES: [TokenKind, RegExp][] = [
  ["space", /\s+/y],
  ["comment", /--.*/y],
  ["string", /e'(?:[^'\\]+|\\[^]?|'')*'?|'[^']*(?:''[^']*)*'?/iy],
  ["string", /(\$(?:[\p{L}_][\p{L}\d_]*)?\$)[^]*?(?:\1|$)/uy],
  ["quoted", /"[^"]*(?:""[^"]*)*"?/y],
  ["number", /(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?/iy],
  ["word", /[\p{L}_][\p{L}\p{M}\d_$]*/uy],
  ["symbol", /[^]/uy],
];

/** Such comments nest. */
function blockComment(text: string, start: number): Token {
  const marks = /\/\*|\*\//g;
  marks.lastIndex = start;
  for (let depth = 0, mark; (mark = marks.exec(text));) {
    depth += mark[0] === "/*" ? 1 : -1;
    if (depth === 0) break;
  }
  return { kind: "comment", text: text.slice(start, marks.lastIndex || undefined), start };
}

function tokenAt(text: string, start: number): Token | undefined {
  if (text.startsWith("/*", start)) return blockComment(text, start);
  for (const [kind, rule] of RULES) {
    rule.lastIndex = start;
    const match = rule.exec(text);
    if (match) return { kind, text: match[0], start };
  }
  return undefined;
}

export function endOf({ start, text }: Span): number {
  return start + text.length;
}

export function tokenize(text: string): Token[] {
  const tokens = [];
  for (let token = tokenAt(text, 0); token; token = tokenAt(text, endOf(token))) tokens.push(token);
  return tokens;
}

export function significant(text: string): Token[] {
  return tokenize(text).filter(({ kind }) => kind !== "space" && kind !== "comment");
}

/** A word in lower case, a quoted name without its quotes, and anything else as it is. */
export function spelling(token: Token | undefined): string {
  if (token?.kind === "quoted") return token.text.slice(1, -1).replaceAll('""', '"');
  return (token?.kind === "word" ? token.text.toLowerCase() : token?.text) ?? "";
}

/** The tokens outside all parentheses and brackets. */
export function outermost(tokens: Token[]): Token[] {
  let depth = 0;
  return tokens.filter(({ text }) => {
    if (text === "(" || text === "[") depth += 1;
    const isOutside = depth <= 0;
    if (text === ")" || text === "]") depth -= 1;
    return isOutside;
  });
}

/** The runs of tokens between each outermost `separator`. */
export function split(tokens: Token[], separator: string): Token[][] {
  const separators = new Set(outermost(tokens).filter(({ text }) => text === separator));
  const parts: Token[][] = [[]];
  for (const token of tokens) {
    if (separators.has(token)) parts.push([]);
    else parts.at(-1)?.push(token);
  }
  return parts.filter((part) => part.length > 0);
}

export function statementsOf({ text, start }: Span): (Span & { firstWord: string })[] {
  return split(significant(text), ";").flatMap((tokens) => {
    const [first, last] = [tokens[0], tokens.at(-1)];
    return first && last
      ? [
          {
            text: text.slice(first.start, endOf(last)),
            start: start + first.start,
            firstWord: spelling(first),
          },
        ]
      : [];
  });
}
