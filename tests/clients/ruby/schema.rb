ActiveRecord::Schema.define(version: 2) do
  # These are extensions that must be enabled in order to support this database
  enable_extension "plpgsql"
  create_table "authors", comment: "Who writes", force: :cascade do |t|
    t.string "name", limit: 40, null: false
    t.date "joined_on", default: -> { "now()" }
    t.index "lower((name)::text)", name: "authors_by_name", unique: true
  end
  create_table "books", force: :cascade do |t|
    t.bigint "author_id", null: false
    t.text "name"
    t.decimal "price", precision: 6, scale: 2, default: "0.0"
    t.interval "loan", default: "P14D"
    t.jsonb "details", default: {}
    t.string "tags", default: [], array: true
    t.datetime "created_at", precision: 6, null: false
    t.datetime "updated_at", precision: 6, null: false
    t.boolean "in_print", default: true, null: false
    t.index ["author_id"], name: "index_books_on_author_id"
    t.index ["name", "price"], name: "index_books_on_name_and_price", order: { price: :desc }, where: "in_print"
    t.check_constraint "price >= (0)::numeric", name: "price_is_no_debt"
  end
  add_foreign_key "books", "authors", on_delete: :cascade
end
