"""Finding the Python code in a reply: a function's body, a whole function, or either in fenced blocks among prose.

Code is only parsed here, never run. The choice rests on the reply's form alone, never on what would pass the test.
"""

import ast
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from evenhand.graders.replies import without_reasoning, without_tokens

MAX_CODE = 200_000
"""Characters. Parsing takes some hundred times as much memory, and it happens outside the sandbox."""
MAX_BLOCKS = 200

_OPENING = re.compile(r"(?P<fence>```|~~~)[ \t]*[\w+#.-]*$")
_FENCE = re.compile(r"(?P<fence>`{3,}+|~{3,}+)[^`]*$")
_CODE = re.compile(r"[ \t]+\S|(?:def|class|import|return) |from \S+ import |@")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)
_EXAMPLE_TOOLS = {"input", "doctest", "unittest", "pytest"}


class TooMuchCodeError(Exception):
    pass


@dataclass(frozen=True)
class _Code:
    text: str
    statements: Sequence[ast.stmt]

    def keeping(self, kept: Sequence[ast.stmt]) -> str:
        """Return the code with the other statements' lines left blank, so that an error's line number still fits."""
        numbers = {
            number
            for statement in kept
            for part in (statement, *getattr(statement, "decorator_list", ()))
            for number in range(part.lineno, (part.end_lineno or part.lineno) + 1)
        }
        return "\n".join(line if n in numbers else "" for n, line in enumerate(self.text.split("\n"), 1)) + "\n"


def extract(reply: str, stub: str, name: str) -> list[str]:
    """The sources to run, in order. `stub` ends with the signature and docstring of the function `name`."""
    reply, stub = re.sub(r"\r\n?", "\n", reply), stub.rstrip() + "\n"
    # Bare code comes first, since its strings may hold what looks like a fence or a tag.
    if len(reply) <= MAX_CODE and (sources := _assemble([reply], stub, name)):
        return sources
    # Thinking that was cut off holds drafts, not an answer.
    reply = without_tokens(without_reasoning(reply))
    fenced, outside = _blocks(reply)
    if len(fenced) > MAX_BLOCKS or sum(map(len, fenced or [outside])) > MAX_CODE:
        raise TooMuchCodeError(f"The answer has over {MAX_CODE:,} characters of code, or over {MAX_BLOCKS} blocks.")
    bare = _without_prose(outside[:MAX_CODE])
    found = _assemble(fenced, stub, name, strict=True) or _assemble([*fenced, bare], stub, name, strict=True)
    if not found and (whole := _before_the_cut((fenced or [bare])[-1], name)):
        found = _assemble([*fenced[:-1], whole], stub, name, strict=bool(fenced))
    # Failing that, the sandbox's Python gets the likeliest text, and says what is wrong with it.
    likeliest = next((block for block in (*fenced, bare) if f"def {name}" in block), fenced[0] if fenced else bare)
    return found or _assemble([likeliest], stub, name) or [stub + likeliest]


def _blocks(reply: str) -> tuple[list[str], str]:
    """The fenced blocks, of which the last may be unclosed, and the text before the first."""
    blocks: list[list[str]] = []
    before: list[str] = []
    fence, margin, quoted = "", "", False
    for line in reply.split("\n"):
        bare = line.strip()
        if not fence:
            if opening := _FENCE.match(bare) or (bare.count("```") == 1 and _OPENING.search(bare[-40:])):
                fence, margin, quoted = opening["fence"], line[: len(line) - len(line.lstrip())], False
                blocks.append([])
            elif not blocks:
                before.append(line)
        elif quoted and line.startswith((f"{margin} ", f"{margin}\t")) and bare.startswith(fence):
            # An example in a docstring.
            blocks[-1].append(line.removeprefix(margin))
        elif bare.startswith(fence):
            if re.fullmatch(r"py(?:thon3?)?", bare.lstrip(fence[0]), re.IGNORECASE):
                blocks.append([])
                quoted = False
            else:
                fence = ""
        elif bare.endswith(fence) and fence[0] == "`" and not quoted and "#" not in bare:
            blocks[-1].append(line.removeprefix(margin).rstrip().rstrip("`"))
            fence = ""
        else:
            quoted ^= (line.count('"""') + line.count("'''")) % 2 == 1
            blocks[-1].append(line.removeprefix(margin))
    texts = ["\n".join(block) for block in blocks]
    if fence and not _parse(textwrap.dedent(texts[-1][:MAX_CODE])):
        texts[-1] = _up_to_prose(texts[-1])
    return texts, "\n".join(before)


def _before_the_cut(text: str, name: str) -> str:
    """Drop the last top-level statement, which an output limit may have cut, unless it is the function asked for."""
    starts = [match.start() for match in re.finditer(r"(?m)^(?:@.*\n)*[^\s)\]}#]", text) if match.start()]
    # An `else` or a line of a string stands at the margin too, so the statement may begin further up.
    for start in reversed(starts[-20:]):
        if re.search(rf"(?m)^def {name}\b", text[start:]) and f"def {name}" not in text[:start]:
            break
        if not isinstance(_compile(_as_a_module(text[:start]), ast.PyCF_ONLY_AST), Exception):
            return text[:start]
    return ""


def _as_a_module(text: str) -> str:
    """Add one line above the text, so that a function's body parses as well as a whole function does."""
    indented = next((line for line in text.split("\n") if line.strip()), "").startswith((" ", "\t"))
    return ("def _():\n" if indented else "\n") + text


def _without_prose(text: str) -> str:
    lines = text.split("\n")
    first = next((number for number, line in enumerate(lines) if _CODE.match(line)), len(lines))
    return _up_to_prose("\n".join(lines[first:]))


def _up_to_prose(text: str) -> str:
    """Cut where the code stops parsing, if that is at the margin. A fault within a function stays a fault."""
    lines = text.split("\n")
    if len(text) > MAX_CODE:
        return text
    end = len(lines)
    # Python reports a stray apostrophe in later prose before an earlier line that is no code, so look more than once.
    for _ in range(20):
        error = _compile(_as_a_module("\n".join(lines[:end])), ast.PyCF_ONLY_AST)
        number = (error.lineno or 0) - 2 if isinstance(error, SyntaxError) else -1
        if not 0 < number < end or _CODE.match(lines[number]):
            break
        end = number
    return "\n".join(lines[:end])


def _assemble(blocks: Sequence[str], stub: str, name: str, *, strict: bool = False) -> list[str] | None:
    """The last block that defines the function, or else the last that is a body for it, with the helpers it needs.

    Unless `strict`, any text that parses as a body is taken for one.
    """
    modules = [code for block in blocks if (code := _parse(block) or _parse(textwrap.dedent(block)))]
    for code in reversed(modules):
        if any(name in _bound(statement) and _does_something(statement) for statement in code.statements):
            others = [other for other in modules if other is not code]
            kept = _without_examples(code, name)
            return [stub, *_helpers(kept, others), code.keeping(kept)]
    squeezed = {block: "".join(block.split()) for block in blocks}
    for number, block in reversed(list(enumerate(blocks))):
        quoted = any(squeezed[block] in squeezed[earlier] for earlier in blocks[:number])
        # Lines quoted from an earlier block are no body. Nor is a module: a body has a `return` of its own.
        if strict and (quoted or _parse(textwrap.dedent(block))):
            continue
        if body := next(filter(None, (_parse(stub + text) for text in _indentations(block))), None):
            kept = _without_examples(body, name)
            return [*_helpers(kept, modules if strict else ()), body.keeping(kept)]
    return None


def _indentations(body: str) -> Iterator[str]:
    if re.match(r"(?:[ \t]*(?:#.*)?\n)*+[ \t]", body):
        yield body
        yield textwrap.indent(textwrap.dedent(body), "    ")
    else:
        yield textwrap.indent(body, "    ")
    # Providers strip the start of a reply, and with it the first line's indentation.
    yield "    " + body.lstrip()
    yield body


def _does_something(statement: ast.stmt) -> bool:
    """Whether a statement adds code. A repeated stub does not, nor does an example that imports the function."""
    if isinstance(statement, ast.FunctionDef):
        return not all(
            isinstance(part, ast.Pass) or (isinstance(part, ast.Expr) and isinstance(part.value, ast.Constant))
            for part in statement.body
        )
    return isinstance(statement, ast.Assign)


def _without_examples(code: _Code, name: str) -> list[ast.stmt]:
    """Leaves out what tries the function after it is defined: a wrong example is not a wrong function."""
    kept, defined, trying = [], False, {name, *_EXAMPLE_TOOLS}
    for statement in code.statements:
        bound = _bound(statement)
        example = defined and name not in bound and (isinstance(statement, ast.Assert) or _used(statement) & trying)
        if example:
            trying |= bound
        if not example or isinstance(statement, ast.FunctionDef):
            kept.append(statement)
        defined = defined or name in bound
    return kept


def _helpers(kept: Sequence[ast.stmt], others: Sequence[_Code]) -> list[str]:
    """Take from the other blocks the last definition of each name that the code uses and does not define."""
    offered = {name: s for code in others for s in code.statements if _is_definition(s) for name in _bound(s)}
    for statement in kept:
        for name in _bound(statement):
            offered.pop(name, None)
    taken, waiting = set(), list(kept)
    while waiting:
        for name in _used(waiting.pop()) & offered.keys():
            if (helper := offered.pop(name)) not in taken:
                taken.add(helper)
                waiting.append(helper)
    return [code.keeping(found) for code in others if (found := [s for s in code.statements if s in taken])]


def _is_definition(statement: ast.stmt) -> bool:
    return isinstance(statement, (*_DEFINITIONS, ast.Assign, ast.AnnAssign))


def _bound(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {alias.asname or alias.name.partition(".")[0] for alias in statement.names}
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {statement.name}
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def _used(statement: ast.stmt) -> set[str]:
    """The names that it takes from outside itself."""
    nodes = list(ast.walk(statement))
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        used -= {node.arg for node in nodes if isinstance(node, ast.arg)}
        used -= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        used |= {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    return used


def _parse(text: str) -> _Code | None:
    # Only compiling refuses a `return` outside a function.
    if isinstance(_compile(text, 0), Exception):
        return None
    tree = _compile(text, ast.PyCF_ONLY_AST)
    return _Code(text, tree.body) if isinstance(tree, ast.Module) else None


def _compile(text: str, flags: int) -> object:
    """The result, or the error."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return compile(text, "solution.py", "exec", flags, dont_inherit=True)
        except (SyntaxError, ValueError, RecursionError, MemoryError, OverflowError) as error:
            return error
