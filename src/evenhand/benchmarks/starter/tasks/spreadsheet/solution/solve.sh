#!/usr/bin/env bash
set -eu
cat > sheet.py <<'END'
import operator
import re
from fractions import Fraction

NAME = re.compile(r"([A-Z]{1,2})([1-9][0-9]{0,4})")
TOKEN = re.compile(r"[A-Z]+[0-9]*|[0-9]+|[^ ]")
LEVELS = (("<", "="), ("+", "-"), ("*", "/"))
OPERATORS = dict(zip("<=+-*/", (operator.lt, operator.eq, operator.add, operator.sub, operator.mul, operator.truediv)))


class Error(Exception):
    pass


def place(name):
    found = NAME.fullmatch(name)
    if not found:
        raise Error("#SYNTAX")
    return int(found[2]), len(found[1]), found[1]


class Parser:
    def __init__(self, text, places):
        self.tokens, self.places, self.uses = ["", "", *TOKEN.findall(text)[::-1]], places, []

    def take(self, *wanted):
        return self.tokens.pop() if self.tokens[-1] in wanted else None

    def until(self, end, node):
        if self.take(end) is None:
            raise Error("#SYNTAX")
        return node

    def formula(self, level=0):
        if level == len(LEVELS):
            return self.atom()
        node = self.formula(level + 1)
        while sign := self.take(*LEVELS[level]):
            node = (sign, node, self.formula(level + 1))
        return node

    def atom(self):
        token = self.tokens.pop()
        if token == "-":
            return ("-", Fraction(0), self.atom())
        if token == "(":
            return self.until(")", self.formula())
        if token.isascii() and token.isdigit():
            return Fraction(int(token))
        if token == "IF":
            return self.until("(", (token,)) + tuple(self.until(end, self.formula()) for end in ",,)")
        if token in ("SUM", "MAX"):
            nodes = self.until("(", []) + self.argument()
            while self.take(","):
                nodes += self.argument()
            return self.until(")", (token, *nodes))
        place(token)
        self.uses.append(token)
        return token

    def argument(self):
        if self.tokens[-2] != ":":
            return [self.formula()]
        first, _, second = (self.tokens.pop() for _ in range(3))
        (top, bottom), (left, right) = (sorted(place(n)[part] for n in (first, second)) for part in (0, slice(1, 3)))
        names = [name for at, name in self.places if top <= at[0] <= bottom and left <= at[1:] <= right]
        self.uses += names
        return names


def value(node, values):
    if isinstance(node, str):
        node = values.get(node, Fraction(0))
    if isinstance(node, Error):
        raise Error(str(node))
    if isinstance(node, Fraction):
        return node
    kind, *nodes = node
    if kind == "IF":
        return value(nodes[1] if value(nodes[0], values) else nodes[2], values)
    known = [value(each, values) for each in nodes]
    if kind == "/" and not known[1]:
        raise Error("#DIV0")
    return Fraction(sum(known) if kind == "SUM" else max(known, default=0) if kind == "MAX" else OPERATORS[kind](*known))


def finishing_order(starts, edges, seen):
    for start in starts:
        stack = [] if start in seen else [(start, iter(edges[start]))]
        seen.add(start)
        while stack:
            following = next((name for name in stack[-1][1] if name not in seen), None)
            if following is None:
                yield stack.pop()[0]
            else:
                seen.add(following)
                stack.append((following, iter(edges[following])))


def compute(cells):
    places = sorted((place(name), name) for name in cells)
    nodes, uses, users = {}, {name: [] for name in cells}, {name: [] for name in cells}
    for name, text in cells.items():
        parser = Parser(text.removeprefix("="), places)
        try:
            nodes[name] = parser.until("", parser.formula())
            uses[name] = [used for used in parser.uses if used in cells]
        except Error as error:
            nodes[name] = error
        for used in uses[name]:
            users[used].append(name)
    # Kosaraju's algorithm gives the cycles, and each cell after those that it uses.
    values, seen = {}, set()
    for start in reversed(list(finishing_order(cells, users, set()))):
        group = list(finishing_order([start], uses, seen))
        for name in group:
            try:
                values[name] = Error("#CYCLE") if len(group) > 1 or name in uses[name] else value(nodes[name], values)
            except Error as error:
                values[name] = error
    return {name: str(values[name]) for name in cells}
END
