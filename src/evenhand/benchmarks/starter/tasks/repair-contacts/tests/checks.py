import csv
import io

from harness import PYTHON, folder, run, same


def cleans(text, expected):
    here = folder({"in.csv": text})
    run(*PYTHON, "clean.py", str(here / "in.csv"), str(here / "out.csv"))
    rows = list(csv.reader(io.StringIO((here / "out.csv").read_bytes().decode(), newline="")))
    same(rows, [["name", "email", "joined"], *expected], "The rows")


def test_cells():
    cleans(
        'name,email,joined\n" Okafor,  Chidi ", ZED@Example.org ,03/02/2019\nInès\tRoy,ines@example.org, 9 Dec 2020\n',
        [["Inès Roy", "ines@example.org", "2020-12-09"], ["Okafor, Chidi", "zed@example.org", "2019-02-03"]],
    )


def test_the_shape_of_the_file():
    cleans(
        '\ufeffJoined,Notes, EMAIL ,Name\r\n\r\n2022-01-31,"two\r\nlines",a@b,Al\r\n\r\n', [["Al", "a@b", "2022-01-31"]]
    )


def test_bad_rows():
    emails = "A,nobody,2020-01-01\nB,b@@x,2020-01-01\nC,@x,2020-01-01\nD,d@,2020-01-01\n"
    days = "E,e@x,29/02/2021\nF,f@x,soon\nG,g@x,\nH,h@x,29 Feb 2024\nI,i@x,2020-13-01\n"
    cleans(f"name,email,joined\n{emails}{days}", [["H", "h@x", "2024-02-29"]])


def test_duplicates():
    rows = "Late,m@x,01/01/2021\nBad,m@x,31/04/2001\nTwo,M@X,30 Jun 2020\nAlso,m@x,2020-06-30\n"
    cleans(f"name,email,joined\n{rows}", [["Two", "m@x", "2020-06-30"]])
