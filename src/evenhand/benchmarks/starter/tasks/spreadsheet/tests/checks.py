from harness import evaluate

SETUP = """
from sheet import compute
def chain(last, names):
    cells = {f"A{row}": f"=A{row + 1}+1" for row in range(1, 3000)}
    values = compute({**cells, "A3000": last, "B1": "=MAX(A1:A99999)", "C1": "=SUM(D1:ZZ99999)", "ZZ99999": "4"})
    return [values[name] for name in names]
"""


def computes(*sheets):
    """Each sheet maps a name to its text and its value."""
    cases = [[{name: pair[side] for name, pair in sheet.items()} for side in (0, 1)] for sheet in sheets]
    evaluate(SETUP, [(f"compute({cells})", values) for cells, values in cases])


def formulas(values):
    return [{"A1": (f"={formula}", value)} for formula, value in values.items()]


def test_arithmetic():
    values = {"2+3*4": "14", " ( 2+3 ) *4": "20", "8-3-2": "3", "8/4/6": "1/3", "7/-2": "-7/2", "--5- -1": "6"}
    values |= {"1/10+2/10=3/10": "1", "3<2<1": "1", "1+1<2": "0", "2=2=2": "0", "Q7+1": "1", "IF(1/2,4,1/0)": "4"}
    computes(*formulas(values), {"B2": ("=C3*C3", "49"), "C3": ("-7", "-7")}, {})


def test_ranges():
    numbers = {"Z1": ("-4", "-4"), "AA1": ("-2", "-2"), "AA10": ("-9", "-9"), "AB2": ("50", "50"), "B1": ("6", "6")}
    sums = {"A20": ("=SUM(Z1:AA10)", "-15"), "A21": ("=MAX(Z10 : AA1)", "-2"), "A22": ("=MAX(C1:D5)", "0")}
    computes(numbers | sums | {"A23": ("=SUM(AB9:Z1,B1/4,MAX(1,B1),B1)", "115/2"), "A24": ("=MAX(C1,Z1)", "0")})


def test_syntax():
    wrong = ["", "1+", "(1", "1)", "1 2", "+1", "1.5", "a2", "A0", "AAA1", "A100000", "B1:B2", "SUM()", "SUM(1,)"]
    wrong += ["SUM(B1:B2+1)", "MIN(1)", "IF(1,2)", "IF(1,2,3,4)", "IF(1,B1:B2,3)", "IF(1,2,*)", "2**3", "A1+", "1/0+"]
    computes(*formulas(dict.fromkeys(wrong, "#SYNTAX")))


def test_the_first_error():
    errors = {"B1": ("=1/0", "#DIV0"), "A2": ("=?", "#SYNTAX"), "C1": ("=SUM(A1:B2)", "#DIV0")}
    errors |= {"C2": ("=A2+B1", "#SYNTAX"), "C3": ("=1/0+A2", "#DIV0"), "C4": ("=A2/0", "#SYNTAX")}
    computes(errors | {"C5": ("=IF(B1,1,1)", "#DIV0"), "C6": ("=IF(0,A2,3)", "3"), "C7": ("=0*B1", "#DIV0")})


def test_cycles():
    ring = {"A1": ("=IF(1,5,A2)", "#CYCLE"), "A2": ("=1/0+A1", "#CYCLE"), "B1": ("=IF(1,5,A1)", "5")}
    ring |= {"B2": ("=1/0+A1", "#DIV0"), "B3": ("=A2", "#CYCLE"), "C2": ("=SUM(C1:C3)", "#CYCLE")}
    knot = {"A1": ("=A2+A3", "#CYCLE"), "A2": ("=A1", "#CYCLE"), "A3": ("=IF(1,1,A2)", "#CYCLE")}
    bridge = {"A1": ("=A1+B1", "#CYCLE"), "B1": ("=IF(0,C1,2)", "2"), "C1": ("=C1", "#CYCLE")}
    computes(ring, knot, bridge, {"A1": ("=A2", "#SYNTAX"), "A2": ("=A1+", "#SYNTAX")})


def test_size():
    evaluate(SETUP, [("chain('1', ['A1', 'B1', 'C1'])", ["3000", "3000", "4"]), ("chain('=A9', ['A50'])", ["#CYCLE"])])
