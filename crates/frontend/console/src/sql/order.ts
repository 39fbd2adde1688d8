// Reads a query's ORDER BY, since the rows of a subscription must be sorted here.

import type { SortKey } from "../results/values";
import type { Column } from "../server/client";
import { outermost, significant, spelling, split, type Token } from "./tokens";

/** The items between an outermost keyword and the next of `ends`. */
function clause(tokens: Token[], keyword: string, ends: string[]): Token[][] {
  const words = outermost(tokens).filter(({ kind }) => kind === "word");
  const first = words.find((it) => spelling(it) === keyword);
  if (!first) return [];
  const end = words.find((it) => it.start > first.start && ends.includes(spelling(it)));
  const skipped = keyword === "order" ? 2 : 1;
  return split(tokens.slice(tokens.indexOf(first) + skipped, end && tokens.indexOf(end)), ",");
}

function columnOf(words: string[], selected: string[][], columns: Column[]): number {
  const named = (): number => columns.findIndex(({ name }) => name === words.at(-1));
  if (words.length === 1) return /^\d+$/.test(words[0] ?? "") ? Number(words[0]) - 1 : named();
  const isSame = (item: string[]): boolean => {
    const alias = item.slice(words.length);
    return (
      words.every((word, at) => item[at] === word) && alias.length <= (alias[0] === "as" ? 2 : 1)
    );
  };
  const place = selected.length === columns.length ? selected.findIndex(isSame) : -1;
  const isQualifiedName = words.length === 3 && words[1] === ".";
  return place < 0 && isQualifiedName && selected.some((item) => item.at(-1) === "*")
    ? named()
    : place;
}

/** `undefined` if it sorts by something that the query does not return. */
export function orderOf(query: string, columns: Column[]): SortKey[] | undefined {
  const tokens = significant(query);
  const selected = clause(tokens, "select", ["from", "order", "union"]).map((item) =>
    item.map(spelling),
  );
  const keys = clause(tokens, "order", ["limit", "offset", "fetch", "for"]).map((item): SortKey => {
    const words = item.map(spelling);
    const nulls = words.at(-2) === "nulls" ? words.splice(-2)[1] : undefined;
    const descending = ["asc", "desc"].includes(words.at(-1) ?? "") && words.pop() === "desc";
    return {
      column: columnOf(words, selected, columns),
      descending,
      nullsFirst: nulls ? nulls === "first" : descending,
    };
  });
  return keys.every(({ column }) => column in columns) ? keys : undefined;
}
