// What an empty server offers: rain that falls by itself, and runs down the rivers.

import { h } from "../ui/dom";
import { button, note } from "../ui/parts";

export const DEMO_SETUP = `
CREATE SCHEMA demo;

CREATE TABLE demo.rivers (id int PRIMARY KEY, name text NOT NULL UNIQUE, flows_into text);
INSERT INTO demo.rivers VALUES
  (0, 'Danube', NULL), (1, 'Inn', 'Danube'), (2, 'Salzach', 'Inn'), (3, 'Saalach', 'Salzach'),
  (4, 'Isar', 'Danube'), (5, 'Loisach', 'Isar'), (6, 'Drava', 'Danube'), (7, 'Mur', 'Drava'),
  (8, 'Sava', 'Danube'), (9, 'Drina', 'Sava'), (10, 'Tara', 'Drina');

CREATE SOURCE demo.clock FROM LOAD GENERATOR COUNTER (TICK INTERVAL '700ms', MAX CARDINALITY 40);
CREATE TABLE demo.ticks FROM SOURCE demo.clock (REFERENCE counter);

CREATE VIEW demo.showers AS
SELECT counter AS shower, name AS river, 1 + counter * 7919 % 23 AS rain
FROM demo.ticks JOIN demo.rivers ON id = counter % 9973 * (counter % 9973) % 101 % 11;

CREATE MATERIALIZED VIEW demo.runoff AS
WITH RECURSIVE runoff (shower, river, rain) AS (
  SELECT shower, river, rain FROM demo.showers
  UNION
  SELECT shower, flows_into, rain
  FROM runoff JOIN demo.rivers ON name = river
  WHERE flows_into IS NOT NULL
)
SELECT * FROM runoff;

CREATE MATERIALIZED VIEW demo.levels AS
SELECT name AS river, flows_into, count(shower) AS showers, coalesce(sum(rain), 0) AS water
FROM demo.rivers LEFT JOIN demo.runoff ON river = name
GROUP BY name, flows_into;`;

export const DEMO_QUERY = `-- Rain keeps falling, and the recursive view demo.runoff carries it downstream.
-- Select this and run it:  UPDATE demo.rivers SET flows_into = 'Isar' WHERE name = 'Sava'
-- To remove the demo:      DROP SCHEMA demo CASCADE
SELECT river, flows_into, showers, water
FROM demo.levels
ORDER BY water DESC;`;

export function demoOffer(start: () => void): HTMLElement {
  return h(
    "div",
    { class: "welcome" },
    h("h2", {}, "This database is empty"),
    h(
      "p",
      {},
      "See a result change by itself. In the demo, rain falls on eleven rivers, and a recursive view carries it down to the Danube.",
    ),
    button("Start the demo", start, "primary"),
    note("It creates the schema ", h("code", {}, "demo"), ", and nothing else."),
  );
}
