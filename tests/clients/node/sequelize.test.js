import assert from "node:assert/strict";
import { env } from "node:process";
import { DataTypes, Op, Sequelize } from "sequelize";
import { test } from "./fixture.js";

const WRITERS = 8;

function define(sequelize, more = {}) {
  const Author = sequelize.define("author", {
    id: { type: DataTypes.UUID, primaryKey: true, defaultValue: DataTypes.UUIDV4 },
    name: { type: DataTypes.STRING(40), allowNull: false, unique: "authors_name_key" },
    written: { type: DataTypes.INTEGER, defaultValue: 0 },
  });
  const Book = sequelize.define(
    "book",
    {
      genre: { type: DataTypes.ENUM("prose", "verse"), defaultValue: "prose" },
      price: { type: DataTypes.DECIMAL(6, 2), comment: "With tax" },
      details: DataTypes.JSONB,
      tags: DataTypes.ARRAY(DataTypes.TEXT),
      sold: DataTypes.RANGE(DataTypes.DATEONLY),
      ...more,
    },
    { indexes: [{ fields: ["details"], using: "gin" }, { fields: [{ name: "price", order: "DESC" }] }] },
  );
  Author.hasMany(Book, { onDelete: "CASCADE" });
  return { Author, Book };
}

test("it migrates, writes concurrently, migrates again and finds no drift", async (db, context) => {
  const options = { dialect: "postgres", host: env.PGHOST, port: env.PGPORT, logging: false, pool: { max: WRITERS } };
  const sequelize = new Sequelize(env.PGDATABASE, env.PGUSER, "", options);
  context.after(() => sequelize.close());
  const { Author, Book } = define(sequelize);
  await sequelize.sync();

  const authors = [];
  for (const name of ["author 0", "author 1", "author 0"]) authors.push((await Author.findOrCreate({ where: { name } }))[0]);
  const write = async (writer) => {
    const author = authors[writer % 3];
    for (let round = 0; round < 5; round++) {
      await sequelize.transaction(async (transaction) => {
        const book = { authorId: author.id, price: round, details: { writer }, tags: ["a"], sold: ["2020-01-01", null] };
        await Book.create(book, { transaction });
        await author.increment("written", { transaction });
      });
    }
  };
  await Promise.all(Array.from({ length: WRITERS }, (_, writer) => write(writer)));
  assert.deepEqual((await Author.findAll({ order: ["name"] })).map((author) => author.written), [25, 15]);
  assert.equal(await Book.count({ where: { "details.writer": 3, sold: { [Op.contains]: ["2021-01-01", "2021-02-01"] } } }), 5);
  await assert.rejects(Author.create({ name: "author 0" }), { name: "SequelizeUniqueConstraintError", fields: { name: "author 0" } });

  const described = async () => {
    const queries = sequelize.getQueryInterface();
    const indexes = (await queries.showIndex("books")).map((index) => index.definition).sort();
    const references = (await queries.getForeignKeyReferencesForTable("books")).map((key) => key.referencedTableName);
    return { columns: await queries.describeTable("books"), indexes, references };
  };
  define(sequelize, { pages: { type: DataTypes.INTEGER, defaultValue: 100 } });
  await sequelize.sync({ alter: true });
  const altered = await described();
  assert.deepEqual([altered.columns.genre.special, altered.columns.price.comment], [["prose", "verse"], "With tax"]);
  assert.deepEqual([altered.indexes.length, altered.references], [3, ["authors"]]);
  await sequelize.sync({ alter: true });
  assert.deepEqual(await described(), altered);
  assert.equal((await db.query("SELECT sum(pages) FROM books")).rows[0].sum, "4000");
});
