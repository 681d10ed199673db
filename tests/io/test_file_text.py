"""Headers and quotes in delimited text."""

import pytest

from nextpick import InputError
from nextpick.io.files.parts import FileSettings
from nextpick.io.files.sources import read_parts
from nextpick.questions import OpenQuestions

NAMES = ("user", "item", "rating", "time")


def read(folder, text, header=(), name="log.csv"):
    (folder / name).write_bytes(text.encode())
    (part,) = read_parts(folder / name, FileSettings(header=header))
    return part.table


@pytest.mark.parametrize(
    "text",
    [
        "900\t800\t5\t1704099600\n103\t506\t4\t1704100980\n138\t511\t4\t1704102480\n",
        "ann,mug,5,2024-05-01\nbob,pen,4,2024-05-02\ncy,ink,4,2024-05-03\n",
        "guest;item;5;01.05.2024\n17;12;4;02.05.2024\n18;13;4;03.05.2024\n",
        "u1,i7,good,a\nu2,i12,bad,b\nu31,i7,bad,c\n",
        "ann,,,2024-05-01\nbob,pen,4,2024-05-02\ncy,ink,4,2024-05-03\n",
        "1,2,5,2024-05-01,\n1,3,4,2024-05-02,\n2,3,4,2024-05-03,\n",
        "1::1193::5::978300760\n1::661::3::978302109\n2::914::3::978301968\n",
    ],
)
def test_a_file_without_a_header_is_said_to_have_none_and_can_be_read_whole(tmp_path, text):
    with pytest.raises(OpenQuestions, match=r"log.csv has no header") as raised:
        read(tmp_path, text)
    assert raised.value.questions[0].answers == [{"header": list(NAMES)}]
    table = read(tmp_path, text, NAMES)
    assert table.columns == list(NAMES)
    assert table.height == 3
    assert text.startswith(table["user"][0])


@pytest.mark.parametrize("names", [NAMES[:3], (*NAMES, "shop")])
def test_the_wrong_number_of_names(tmp_path, names):
    with pytest.raises(InputError, match=f"has 4 columns, but --header names {len(names)}"):
        read(tmp_path, "1,2,5,2024-05-01\n1,3,4,2024-05-02\n", names)


def test_words_alone_are_data_once_names_are_given(tmp_path):
    assert read(tmp_path, "ann,mug\nbob,pen\n", ("user", "item")).rows() == [("ann", "mug"), ("bob", "pen")]


def test_a_file_that_has_a_header_keeps_it(tmp_path):
    assert read(tmp_path, "Who,What\nann,mug\n", ("who", "what")).rows() == [("ann", "mug")]
    assert read(tmp_path, "sku,colour\nmug,red\n", NAMES).to_dicts() == [{"sku": "mug", "colour": "red"}]


@pytest.mark.parametrize(
    "text",
    [
        "user,month,101,102\nann,2024-01,0,1\nbob,2024-01,1,1\n",
        "kunde,monat,1001,1002\nann,2024-01-31,0,1\nbob,2024-01-31,1,1\n",
        "kunde,4006381333931,1704099600\nann,0,1\nbob,1,1\n",
        "item,2023,2024\nmug,1990,2100\npen,2024,1800\n",
        "0,1,2\n17,12,2024-05-01\n18,13,2024-05-02\n",
        "col1,col2\nu1,i1\nu2,i2\n",
        "user,item,time\n",
        "ean13\n4006381333931\n",
    ],
)
def test_real_headers_raise_no_alarm(tmp_path, text):
    assert read(tmp_path, text).columns == text.splitlines()[0].split(",")


@pytest.mark.parametrize(
    "text", ["007\n7\n", "108775001\n", "85123A\n71053\n", "SKU-1\nSKU-22\n", "a@shop.invalid\nb@shop.invalid\n"]
)
def test_a_list_of_ids_without_a_header(tmp_path, text):
    with pytest.raises(InputError, match="has no header: its first line"):
        read(tmp_path, text)
    assert read(tmp_path, text, ("item",))["item"].to_list() == text.split()


def test_recbole_types_are_not_part_of_the_names(tmp_path):
    table = read(tmp_path, "user_id:token\tclass:token_seq\ttimestamp:float\nc3\ta b\t17\n", name="shop.inter")
    assert table.to_dicts() == [{"user_id": "c3", "class": "a b", "timestamp": "17"}]


def test_exports_joined_end_to_end(tmp_path):
    assert read(tmp_path, "\ufeffuser,item,time\nann,mug,1\n" * 2).rows() == [("ann", "mug", "1")] * 2


def log_with(cells, rows=1000, end="\n"):
    """A log in which the cells at the given (line, column) are replaced."""
    lines = [["user", "name", "time", "note"]]
    lines += [[f"c{number}", "mug", "2024-05-01", "fine"] for number in range(rows)]
    for (line, column), text in cells.items():
        lines[line - 1][column] = text
    return "".join(",".join(fields) + end for fields in lines)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize(("first", "last"), [(2, 3), (5, 8), (5, 605), (400, 1001)])
@pytest.mark.parametrize(("opened", "closed"), [(0, 0), (1, 1), (3, 3), (1, 3), (3, 1)])
@pytest.mark.parametrize("inches", ['disc 7"', '7" disc'])
def test_a_stray_quote_does_not_swallow_rows(tmp_path, end, first, last, opened, closed, inches):
    text = log_with({(first, opened): '"big', (last, closed): inches}, end=end)
    with pytest.raises(InputError, match=f"log.csv, line {first}: a quote"):
        read(tmp_path, text)


def test_a_stray_quote_in_the_header_or_in_a_list(tmp_path):
    with pytest.raises(InputError, match="line 1: a quote"):
        read(tmp_path, log_with({(1, 3): '"note', (50, 3): '7"'}))
    with pytest.raises(InputError, match="line 3: a quote"):
        read(tmp_path, 'item\nmug\n"pen\nink\ndisc 7"\n')


@pytest.mark.parametrize(
    "note",
    [
        "Leave at the door\nThanks",
        "Flat 2, 14 High St\nLeeds, LS1 4AB",
        "Soft, warm, light, and cheap.\nWash cold, dry flat, do not iron, enjoy.\n\nSizes: S, M, L, XL",
        "colour: red\nsize: 12",
    ],
)
@pytest.mark.parametrize("column", [1, 3])
def test_cells_of_several_lines_and_lone_inch_marks_are_kept(tmp_path, note, column):
    cells = {(5, column): f'"{note}"'}
    for more in ({}, {(7, 1): 'disc 7"', (600, 1): '12" disc'}):
        table = read(tmp_path, log_with(cells | more))
        assert table.height == 1000
        assert table[3, column] == note
    assert table["name"][5] == 'disc 7"'


def test_an_address_in_a_file_of_two_columns(tmp_path):
    assert read(tmp_path, 'user,address\n17,"14 High St\nLeeds, UK"\n')["address"][0] == "14 High St\nLeeds, UK"


def test_zero_bytes_after_a_value_are_padding(tmp_path):
    assert read(tmp_path, "user,item\nann,mug\0\nbob,mug\n")["item"].to_list() == ["mug", "mug"]


def test_ditto_marks_do_not_join_two_rows(tmp_path):
    with pytest.raises(InputError, match="line 3: a quote"):
        read(tmp_path, log_with({(3, 3): '"', (4, 3): '"'}))


@pytest.mark.parametrize("line", [2, 500])
@pytest.mark.parametrize("others", [{}, {(7, 1): 'disc 7"'}], ids=["strict quoting", "loose quoting"])
def test_a_huge_cell_in_any_row(tmp_path, line, others):
    table = read(tmp_path, log_with({(line, 3): f'"{"x, " * 100_000}x"'} | others))
    assert table.height == 1000
    assert len(table["note"][line - 2]) == 300_001
