# frozen_string_literal: true

# The server is the one that PGHOST, PGPORT, PGUSER and PGDATABASE name.

require 'active_record'
require 'active_record/fixtures'
require 'minitest/autorun'
require 'stringio'
require 'tmpdir'

ActiveRecord::Base.establish_connection(adapter: 'postgresql', database: ENV.fetch('PGDATABASE'))
ActiveRecord::Migration.verbose = false

class Author < ActiveRecord::Base
  has_many :books
  validates :name, uniqueness: { case_sensitive: false }
end

class Book < ActiveRecord::Base
  belongs_to :author
  attribute :loan, :interval
end

class ActiveRecordTest < Minitest::Test
  CREATE_LIBRARY = <<~RUBY
    class CreateLibrary < ActiveRecord::Migration[6.1]
      def change
        enable_extension 'plpgsql' unless reverting?
        create_table :authors, comment: 'Who writes' do |t|
          t.string :name, null: false, limit: 40
          t.date :joined_on, default: -> { 'now()' }
          t.index 'lower(name)', unique: true, name: 'authors_by_name'
        end
        create_table :books do |t|
          t.references :author, null: false, foreign_key: { on_delete: :cascade }
          t.text :title
          t.decimal :price, precision: 6, scale: 2, default: 0
          t.interval :loan, default: 'P14D'
          t.jsonb :details, default: {}
          t.string :tags, array: true, default: []
          t.timestamps
          t.check_constraint 'price >= 0', name: 'price_is_no_debt'
        end
      end
    end
  RUBY

  REVISE_BOOKS = <<~RUBY
    class ReviseBooks < ActiveRecord::Migration[6.1]
      def change
        add_column :books, :in_print, :boolean, default: true, null: false
        rename_column :books, :title, :name
        add_index :books, %i[name price], order: { price: :desc }, where: 'in_print'
      end
    end
  RUBY

  def db
    ActiveRecord::Base.connection
  end

  def migrations
    ActiveRecord::MigrationContext.new(self.class.folder, ActiveRecord::SchemaMigration)
  end

  def self.folder
    @folder ||= Dir.mktmpdir.tap do |folder|
      File.write("#{folder}/1_create_library.rb", CREATE_LIBRARY)
      File.write("#{folder}/2_revise_books.rb", REVISE_BOOKS)
      Minitest.after_run { FileUtils.remove_entry(folder) }
    end
  end

  def clear_database
    db.execute('DROP SCHEMA public CASCADE; CREATE SCHEMA public')
    db.schema_cache.clear!
    db.clear_cache!
  end

  def setup
    clear_database
    migrations.migrate
  end

  # Without its opening comment and its blank lines.
  def dump
    ActiveRecord::SchemaDumper.dump(db, StringIO.new).string[/^ActiveRecord.*/m].squeeze("\n")
  end

  def test_migrations_run_and_roll_back
    assert_equal 2, migrations.current_version
    migrations.rollback
    assert_equal %w[title], db.columns(:books).map(&:name) & %w[title name in_print]
    migrations.rollback
    assert_equal %w[ar_internal_metadata schema_migrations], db.tables.sort
  end

  def test_records_are_created_read_changed_and_destroyed
    ada = Author.create!(name: 'Ada')
    book = ada.books.create!(name: 'Notes', price: '12.50', tags: %w[a b], details: { 'pages' => 3 })
    assert_equal [BigDecimal('12.5'), %w[a b], { 'pages' => 3 }], book.reload.values_at(:price, :tags, :details)
    book.update!(price: 20)
    Book.upsert_all([book.attributes.except('loan').merge('name' => 'More notes')])
    assert_equal({ 'Ada' => 20 }, Book.joins(:author).where(name: 'More notes').group('authors.name').sum(:price))
    ada.destroy!
    assert_equal 0, Book.count
  end

  def test_threads_write_at_once_and_a_second_migration_finds_nothing_to_do
    book = Author.create!(name: 'Ada').books.create!
    before = dump
    Array.new(4) { |writer| Thread.new { write_beside_others(writer, book.id) } }.each(&:join)
    assert_equal [41, 40], [Author.count, book.reload.price]
    assert_empty migrations.migrate
    assert_equal before, dump
  end

  def write_beside_others(writer, book)
    ActiveRecord::Base.connection_pool.with_connection do
      10.times do |round|
        Author.create!(name: "Writer #{writer} #{round}")
        Book.update_counters(book, price: 1)
      end
    end
  end

  def test_violations_have_their_classes
    ada = Author.create!(name: 'Ada')
    refute_predicate Author.new(name: 'ADA'), :valid?
    assert_raises(ActiveRecord::RecordNotUnique) { Author.new(name: 'ADA').save!(validate: false) }
    assert_raises(ActiveRecord::InvalidForeignKey) { Book.create!(author_id: ada.id + 1) }
    Book.transaction do
      ada.books.create!
      assert_raises(ActiveRecord::StatementInvalid) do
        Book.transaction(requires_new: true) { ada.books.create!(price: -1) }
      end
    end
    assert_equal 1, Book.count
  end

  def test_intervals_come_back_as_durations
    books = Author.create!(name: 'Ada').books
    assert_equal 14.days, books.create!.reload.loan
    book = books.create!(loan: 1.year + 2.months + 3.days + 4.hours + 5.5.seconds)
    assert_equal({ years: 1, months: 2, days: 3, hours: 4, seconds: 5.5 }, book.reload.loan.parts)
    assert_equal [book], books.where(loan: (1.month)..).to_a
  end

  def test_fixtures_load_in_any_order
    Dir.mktmpdir do |folder|
      File.write("#{folder}/authors.yml", "ada:\n  name: Ada\n")
      File.write("#{folder}/books.yml", "notes:\n  name: Notes\n  author: ada\n")
      2.times do
        ActiveRecord::FixtureSet.reset_cache
        ActiveRecord::FixtureSet.create_fixtures(folder, %w[books authors])
      end
    end
    assert_equal [%w[Notes Ada]], Book.joins(:author).pluck('books.name', 'authors.name')
    Author.delete_all
    assert_equal 0, Book.count
  end

  def test_referential_integrity_is_suspended_and_comes_back
    db.disable_referential_integrity { Book.create!(author_id: 7) }
    assert_equal [7], Book.pluck(:author_id)
    assert_raises(ActiveRecord::InvalidForeignKey) { Book.create!(author_id: 7) }
  end

  def test_the_schema_dump_is_postgresqls_and_loads
    path = File.join(__dir__, 'schema.rb')
    assert_equal File.read(path), dump
    # Later versions of Rails also write down each of these.
    assert_equal %w[public], db.schema_names
    clear_database
    load path
    assert_equal File.read(path), dump
  end
end
