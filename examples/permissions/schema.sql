-- A member is a user or another group.
CREATE TABLE members (member text, of_group text, PRIMARY KEY (member, of_group));
-- An item is a document or another folder.
CREATE TABLE items (item text PRIMARY KEY, folder text NOT NULL);
CREATE TABLE shares (item text, holder text, PRIMARY KEY (item, holder));

-- Access flows down both trees: from a group to its members, and from a folder to its items.
-- UNION drops what has been found before, so a cycle in either does no harm.
CREATE MATERIALIZED VIEW access AS
WITH MUTUALLY RECURSIVE reads (who text, item text) AS (
    SELECT holder, item FROM shares
    UNION
    SELECT member, item FROM reads JOIN members ON of_group = who
    UNION
    SELECT who, items.item FROM reads JOIN items ON folder = reads.item
)
SELECT * FROM reads;

-- A check is then one look-up, however deep the trees are.
CREATE INDEX ON access (who, item);

INSERT INTO members VALUES ('intern', 'backend'), ('backend', 'engineering'), ('auditor', 'finance');
INSERT INTO items VALUES ('roadmap', 'plans'), ('plans', 'company'), ('payroll', 'accounts');
INSERT INTO shares VALUES ('company', 'engineering'), ('accounts', 'finance');
