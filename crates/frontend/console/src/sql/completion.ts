// What may follow the text before the caret, by the catalog.

import type { Client } from "../server/client";
import { grouped } from "../ui/layout";
import { KEYWORDS } from "./highlight";
import { endOf, significant, spelling, type Token, tokenize } from "./tokens";

export interface Suggestion {
  name: string;
  /** As it must be written. */
  text: string;
  detail: string;
}

interface Relation extends Suggestion {
  schema: string;
  quotedName: string;
  columns: Suggestion[];
}

const MAX_SUGGESTIONS = 50;
const BEFORE_RELATION = [
  "from",
  "join",
  "into",
  "update",
  "table",
  "view",
  "subscribe",
  "truncate",
];

const NAMES = `
  SELECT c.oid AS id, n.nspname AS schema, quote_ident(n.nspname) AS quoted_schema, c.relname AS name,
         quote_ident(c.relname) AS quoted,
         CASE c.relkind WHEN 'm' THEN 'materialized view' WHEN 'v' THEN 'view' ELSE 'table' END AS kind
  FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
  WHERE c.relkind IN ('r', 'p', 'v', 'm') ORDER BY c.oid < 16384, c.relname;
  SELECT attrelid AS id, attname AS name, quote_ident(attname) AS quoted, format_type(atttypid, atttypmod) AS type
  FROM pg_catalog.pg_attribute WHERE attnum > 0 AND NOT attisdropped ORDER BY attrelid, attnum;
  SELECT DISTINCT proname AS name, quote_ident(proname) AS quoted FROM pg_catalog.pg_proc ORDER BY 1`;

export class Completer {
  private relations: Relation[] = [];
  private schemas: Suggestion[] = [];
  private functions: Suggestion[] = [];

  async load(client: Client, signal: AbortSignal): Promise<void> {
    // `freshet_catalog` is listed only for a session that has it in its search path.
    const [relations = [], columns = [], functions = []] = await client.read(
      `SET search_path = pg_catalog, freshet_catalog; ${NAMES}`,
      signal,
    );
    const columnsOf = grouped(columns, ({ id }) => id);
    this.relations = relations.map(
      ({ id, schema = "", quoted_schema = "", name = "", quoted = "", kind = "" }) => ({
        schema,
        name,
        quotedName: quoted,
        text: ["public", "pg_catalog"].includes(schema) ? quoted : `${quoted_schema}.${quoted}`,
        detail: kind,
        columns: (columnsOf.get(id) ?? []).map(({ name = "", quoted = "", type = "" }) => ({
          name,
          text: quoted,
          detail: type,
        })),
      }),
    );
    const schemas = new Map(
      relations.map(({ schema = "", quoted_schema = "" }) => [schema, quoted_schema]),
    );
    this.schemas = [...schemas].map(([name, text]) => ({ name, text, detail: "schema" }));
    this.functions = functions.map(({ name = "", quoted = "" }) => ({
      name,
      text: quoted,
      detail: "function",
    }));
  }

  /** They replace the text from `start` to the caret. Unless `isAsked`, a name must have been begun. */
  suggest(
    text: string,
    caret: number,
    isAsked: boolean,
  ): { start: number; suggestions: Suggestion[] } {
    const last = tokenize(text.slice(0, caret)).at(-1);
    const begun = last?.kind === "word" || last?.kind === "quoted" ? last : undefined;
    const start = begun?.start ?? caret;
    const isInText = last?.kind === "string" || last?.kind === "comment";
    if (isInText || !(isAsked || begun || last?.text === ".")) return { start, suggestions: [] };

    const all = significant(text);
    const from = all.findLastIndex((it) => it.text === ";" && it.start < start) + 1;
    const to = all.findIndex((it) => it.text === ";" && it.start >= start);
    const statement = all.slice(from, to < 0 ? undefined : to);
    const typed = begun?.text ?? "";
    const prefix = typed.replaceAll('"', "").toLowerCase();
    const candidates = this.candidates(
      statement,
      statement.filter((it) => endOf(it) <= start),
      typed,
    );
    const matching = candidates.filter(({ name }) => name.toLowerCase().startsWith(prefix));
    const distinct = [...grouped(matching, (it) => it.text).values()].flatMap((equal) =>
      equal.slice(0, 1),
    );
    const isComplete = !isAsked && distinct.some((it) => it.text === typed);
    return { start, suggestions: isComplete ? [] : distinct.slice(0, MAX_SUGGESTIONS) };
  }

  private candidates(statement: Token[], before: Token[], typed: string): Suggestion[] {
    const mentioned = this.mentioned(statement);
    if (before.at(-1)?.text === ".") {
      const owner = spelling(before.at(-2));
      const inSchema = this.relations
        .filter(({ schema }) => schema === owner)
        .map((it) => ({ ...it, text: it.quotedName }));
      return [...(mentioned.get(owner)?.columns ?? []), ...inSchema];
    }
    if (BEFORE_RELATION.includes(spelling(before.at(-1))))
      return [...this.relations, ...this.schemas];
    const isLower = typed !== typed.toUpperCase();
    const keywords = [...KEYWORDS].map((name) => ({
      name,
      text: isLower ? name : name.toUpperCase(),
      detail: "keyword",
    }));
    const columns = [...mentioned.values()].flatMap((relation) => relation.columns);
    return [...columns, ...keywords, ...this.functions, ...this.relations, ...this.schemas];
  }

  /** The relations of a statement, by their names and their aliases. */
  private mentioned(statement: Token[]): Map<string, Relation> {
    const [words, byName] = [statement.map(spelling), grouped(this.relations, ({ name }) => name)];
    const mentioned = new Map<string, Relation>();
    words.forEach((word, at) => {
      const schema = words[at - 1] === "." ? words[at - 2] : undefined;
      const relation = byName
        .get(word)
        ?.find((it) => (schema ? it.schema === schema : it.text === it.quotedName));
      if (!relation || words[at + 1] === ".") return;
      const alias = words[at + (words[at + 1] === "as" ? 2 : 1)] ?? word;
      mentioned.set(word, relation).set(KEYWORDS.has(alias) ? word : alias, relation);
    });
    return mentioned;
  }
}
