import psycopg
import pytest


@pytest.mark.parametrize("binary", [False, True])
def test_text_travels_in_the_clients_encoding(other, binary):
    other.execute('CREATE TABLE t ("größe" text, tags text[], doc jsonb)')
    with psycopg.connect(client_encoding="LATIN9", autocommit=True) as db:
        form = "%b" if binary else "%t"
        db.execute(f"INSERT INTO t VALUES ({form}, {form}, '[\"ÿ\"]')", ["5 €", ["é", None]])
        assert other.execute("TABLE t").fetchall() == [("5 €", ["é", None], ["ÿ"])]
        rows = db.execute('SELECT "größe", tags FROM t', binary=binary)
        assert (rows.description[0].name, rows.fetchall()) == ("größe", [("5 €", ["é", None])])
        assert rows.pgresult.get_value(0, 0) == b"5 \xa4"

        with pytest.raises(psycopg.errors.UndefinedColumn, match="höhe"):
            db.execute("SELECT höhe FROM t")
        with pytest.raises(psycopg.errors.UntranslatableCharacter):
            db.execute("SELECT chr(9731)", binary=binary)
        db.execute("SET client_encoding = 'UTF8'")
        assert db.execute("SELECT chr(9731)").fetchall() == [("☃",)]


def test_copy_has_the_clients_encoding_unless_it_names_one(other):
    other.execute("CREATE TABLE t (v text)")
    with psycopg.connect(client_encoding="WIN1252", autocommit=True) as db:
        for options, data in [("", b"\x80\n"), ("(ENCODING 'UTF8')", "é\n".encode())]:
            with db.cursor().copy(f"COPY t FROM STDIN {options}") as copy:
                copy.write(data)
        with db.cursor().copy("COPY (SELECT v FROM t ORDER BY v) TO STDOUT") as copy:
            assert b"".join(copy) == b"\xe9\n\x80\n"
