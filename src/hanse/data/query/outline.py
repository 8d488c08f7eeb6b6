"""Finding, in DuckDB's parse of a query, which tables it reads and what it does with each column.

Columns go by their `name_key`, whatever table they are in. What a query does with an alias counts
as done to the column behind it.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from hanse.core.errors import InputError
from hanse.core.words import name_key

MAIN_TABLE = "data"

Node = dict[str, Any]

_TEXT_FUNCTION = re.compile(
    r"(try_)?strptime|sha\d+|md5|lower|upper|[lr]?trim|[lr]pad|replace|translate|regexp_\w+"
    r"|substr(ing)?|left|right|len(gth)?|concat(_ws)?|\|\||!?~~\*?|split_part|string_split"
    r"|(starts|ends)_with|contains"
)
_ARITHMETIC = re.compile(
    r"[-+*/%^]|//|\*\*|sum|avg|mean|stddev\w*|round|floor|ceil(ing)?|abs|sqrt|exp|ln|log\d*|pow(er)?"
)
_RANKING = re.compile(
    r"min|max|median|quantile\w*|least|greatest|COMPARE_(LESS|GREATER|\w*BETW)\w*"
)
_CHOOSING = re.compile(r"any_value|first|last|min|max|OPERATOR_COALESCE|OPERATOR_CAST")
_EQUALITY = re.compile(r"COMPARE_(EQUAL|NOTEQUAL|IN|NOT_IN)")


class Use(Enum):
    """Says what a query does with a column."""

    PASSED = auto()
    """It is selected, grouped by or cast to text, and nothing more."""
    TEXT = auto()
    """It goes into a function of text."""
    ARITHMETIC = auto()
    RANKED = auto()
    """It is compared by size, and text has another order than numbers."""
    MATCHED = auto()
    """It is tested for being equal to something, as in a join."""
    OTHER = auto()


class Item(NamedTuple):
    """One column that a SELECT gives, at any depth of the query."""

    name: str
    expression: Node
    is_outermost: bool


@dataclass(frozen=True)
class Outline:
    """Holds what a query refers to."""

    tables: set[tuple[str, str]]
    """Each is a schema, which may be blank, and a name."""
    items: list[Item]
    uses: dict[str, set[Use]]
    by_pattern: bool
    """The query picks or names columns by a pattern or by position, so it may use any."""
    choosing_rows: set[str]
    """These columns are used outside the SELECT lists, as in a filter or a join."""
    compared: dict[str, set[str]]
    """These are the texts that each column is tested for being equal to."""
    literals: set[str]

    def uses_of(self, column: str) -> set[Use]:
        return self.uses.get(column, set()) | ({Use.OTHER} if self.by_pattern else set())

    def behind(self, names: Iterable[str]) -> set[str]:
        """Give these names, and the columns whose cells reach them unchanged."""
        links = [(item.name, one) for item in self.items for one in _carried(item.expression)]
        return _reached(names, links)

    def made_from(self, column: str) -> set[str]:
        """Give a column, and all that are worked out from it."""
        links = [(one, item.name) for item in self.items for one in columns_in(item.expression)]
        return _reached([column], links)

    def is_redefined(self, column: str) -> bool:
        """Say whether an inner SELECT gives the name to something new, for an outer one to use."""
        inner = (item for item in self.items if not item.is_outermost)
        return any(item.name == column and _bare(item.expression) != column for item in inner)


def parse(session: Any, sql: str, key: str) -> Outline:
    """Parse the query, which must be one SELECT."""
    statements = session.extract_statements(sql)
    ((parsed,),) = session.execute("select json_serialize_sql(?)", [sql]).fetchall()
    tree = json.loads(parsed)
    if len(statements) != 1 or tree["error"]:
        raise InputError(f"{key} must be one SELECT, as in: select * from {MAIN_TABLE}.")
    nodes = list(_nodes(tree))
    outermost = tree["statements"][0]["node"]
    items = [item for node in nodes for item in _items(node, node is outermost)]
    selected = {id(one) for node in nodes for one in _nodes(node.get("select_list"))}
    joined_by = {name_key(name) for node in nodes for name in node.get("using_columns", ())}
    return Outline(
        tables=_tables(nodes),
        items=items,
        uses=_uses(nodes, items, joined_by),
        by_pattern=any(map(_is_by_pattern, nodes)),
        choosing_rows=joined_by | _named(node for node in nodes if id(node) not in selected),
        compared=_compared(nodes),
        literals={node["literal"]["text"] for node in nodes if node.get("class") == "CONSTANT"},
    )


def columns_in(expression: Node) -> set[str]:
    return _named(_nodes(expression))


def _nodes(tree: object) -> Iterator[Node]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for branch in tree:
            yield from _nodes(branch)


def _named(nodes: Iterable[Node]) -> set[str]:
    references = (node for node in nodes if node.get("class") == "COLUMN_REF")
    return {name_key(node["column_names"][-1]) for node in references}


def _tables(nodes: list[Node]) -> set[tuple[str, str]]:
    own = {name_key(one["key"]) for node in nodes for one in node.get("cte_map", {}).get("map", ())}
    # A query may call its first step `data` too, and read the party's table in it.
    own.discard(MAIN_TABLE)
    tables = (node for node in nodes if node.get("type") == "BASE_TABLE")
    named = ((node["schema_name"], node["table_name"]) for node in tables)
    return {(schema, name) for schema, name in named if schema or name_key(name) not in own}


def _is_by_pattern(node: Node) -> bool:
    is_pattern = node.get("class") == "STAR" and node["columns"]
    has_new_names = node.get("column_name_alias") or node.get("aliases")
    return bool(is_pattern or has_new_names or node.get("type") == "PIVOT")


def _items(select: Node, is_outermost: bool) -> Iterator[Item]:
    for one in select.get("select_list", ()):
        if one["class"] != "STAR":
            yield Item(name_key(one["alias"]) or _bare(one) or "", one, is_outermost)
            continue
        for replaced in one["replace_list"]:
            yield Item(name_key(replaced["key"]), replaced["value"], is_outermost)
        for renamed in one["rename_list"]:
            column = {"class": "COLUMN_REF", "column_names": [renamed["key"]["column"]]}
            yield Item(name_key(renamed["value"]), column, is_outermost)


def _operation(node: Node) -> str:
    """Give the name of a node's function, or else of its type."""
    return str(node.get("function_name") or node.get("type"))


def _operands(node: Node) -> list[Node]:
    if "arguments" in node:
        return [one["expression"] for one in node["arguments"]]
    single = (node.get(side) for side in ("left", "right", "input", "lower", "upper", "child"))
    return [*filter(None, single), *node.get("children", ())]


def _uncast(node: Node) -> Node:
    return node["child"] if node.get("class") == "CAST" else node


def _is_cast_to_text(node: Node) -> bool:
    if node.get("class") != "CAST":
        return False
    kind = json.dumps({key: one for key, one in node.items() if key not in ("child", "alias")})
    return bool(re.search(r'(?i)"(varchar|text|string)"', kind))


def _bare(node: Node) -> str | None:
    """Give the column that an expression is, if it is nothing but a column."""
    return next(iter(_named([node["child"] if _is_cast_to_text(node) else node])), None)


def _carried(node: Node) -> set[str]:
    """Give the columns whose cells an expression passes on unchanged, as `min` does."""
    is_cast = node["class"] == "CAST"
    if _CHOOSING.fullmatch(_operation(node)) and (not is_cast or _is_cast_to_text(node)):
        return {column for one in _operands(node) for column in _carried(one)}
    return _named([node])


def _reached(starts: Iterable[str], links: Collection[tuple[str, str]]) -> set[str]:
    """Give the starts, and all names that a chain of links leads to from them."""
    found = set(starts)
    while new := {end for start, end in links if start in found} - found:
        found |= new
    return found


def _constants(nodes: Iterable[Node], *kinds: str) -> set[str]:
    literals = (node["literal"] for node in nodes if node.get("class") == "CONSTANT")
    return {one["text"] for one in literals if one["kind"] in kinds}


def _use_by(node: Node) -> Use | None:
    """Say what an expression does with its operands, if that is known."""
    operation = _operation(node)
    if _TEXT_FUNCTION.fullmatch(operation):
        return Use.TEXT
    if _ARITHMETIC.fullmatch(operation):
        return Use.ARITHMETIC
    if _RANKING.fullmatch(operation):
        has_number = _constants(_operands(node), "INTEGER", "NUMERIC")
        return Use.ARITHMETIC if has_number else Use.RANKED
    if _EQUALITY.fullmatch(operation):
        return Use.MATCHED
    return Use.PASSED if _is_cast_to_text(node) else None


def _only_passed(select: Node) -> list[Node]:
    """Give the expressions that a SELECT lists or groups by, but for those that it sorts by."""
    listed = select.get("select_list", [])
    orders = [one for step in select.get("modifiers", ()) for one in step.get("orders", ())]
    sorted_by = [one["expression"] for one in orders]
    if any(one["class"] == "STAR" for one in sorted_by):
        return []
    places = _constants(sorted_by, "INTEGER")
    unsorted = [one for place, one in enumerate(listed, 1) if str(place) not in places]
    return [*unsorted, *select.get("group_expressions", ())]


def _uses(nodes: list[Node], items: list[Item], joined_by: set[str]) -> dict[str, set[Use]]:
    # What a subquery in an expression selects is computed with, as in `age > (select least ...)`.
    subqueries = (node["subquery"] for node in nodes if node.get("class") == "SUBQUERY")
    in_expression = {id(one["node"]) for one in subqueries}
    of_node: dict[int, Use] = {}
    for node in reversed(nodes):  # An outer function overrules the cast inside it.
        if id(node) not in in_expression:
            of_node |= dict.fromkeys(map(id, _only_passed(node)), Use.PASSED)
        if "class" in node and (use := _use_by(node)):
            operands = map(_uncast, _operands(node)) if use is Use.TEXT else _operands(node)
            of_node |= dict.fromkeys(map(id, operands), use)

    direct: dict[str, set[Use]] = defaultdict(set, {name: {Use.MATCHED} for name in joined_by})
    for node in nodes:
        for column in _named([node]):
            direct[column].add(of_node.get(id(node), Use.OTHER))
    aliases = [(item.name, column) for item in items for column in _named([item.expression])]
    uses = defaultdict(set, {column: {Use.PASSED} for _, column in aliases})
    for name, some in direct.items():
        for column in _reached([name], aliases):
            uses[column] |= some
    return dict(uses)


def _compared(nodes: list[Node]) -> dict[str, set[str]]:
    compared: dict[str, set[str]] = defaultdict(set)
    for node in nodes:
        if _EQUALITY.fullmatch(_operation(node)):
            operands = _operands(node)
            for column in filter(None, map(_bare, operands)):
                compared[column] |= _constants(operands, "STRING")
    return dict(compared)
