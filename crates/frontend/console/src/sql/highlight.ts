// SQL in colour.

import { type Child, h } from "../ui/dom";
import { endOf, spelling, type Token, tokenize } from "./tokens";

export const KEYWORDS = new Set(
  `add all alter analyze and any array as asc begin between by cascade case cast check cluster column commit conflict
  connection constraint copy create cross database default delete desc distinct do drop else end envelope except exists
  explain false fetch filter for foreign format from full function generator grant group having if ilike in index inner
  insert intersect interval into is join key lateral left like limit load materialized mutually not nothing null nulls
  offset on or order outer over partition primary recursive references replace returning revoke right role rollback
  schema secret select set show sink source subscribe table then to true truncate union unique update using values view
  when where window with`.split(/\s+/),
);

/** A longer text stays plain, so that typing in it stays quick. */
const MAX_COLOURED = 50_000;

function classOf(token: Token): string | undefined {
  if (token.kind === "word") return KEYWORDS.has(spelling(token)) ? "keyword" : undefined;
  return ["comment", "string", "number"].includes(token.kind) ? token.kind : undefined;
}

/** The token at `errorAt` is marked, or the last one if the text ends too soon. */
export function highlighted(text: string, errorAt?: number): DocumentFragment {
  const fragment = new DocumentFragment();
  if (text.length > MAX_COLOURED) {
    fragment.append(text);
    return fragment;
  }
  const tokens = tokenize(text);
  const solid = errorAt === undefined ? [] : tokens.filter(({ kind }) => kind !== "space");
  const wrong = solid.find((token) => endOf(token) > (errorAt ?? 0)) ?? solid.at(-1);
  for (const token of tokens) {
    const kind = classOf(token);
    const piece: Child = kind ? h("span", { class: `sql-${kind}` }, token.text) : token.text;
    fragment.append(token === wrong ? h("mark", {}, piece) : piece);
  }
  return fragment;
}
