import html
import json
import random
import re
import shutil
import subprocess

import pytest
from pages.samples import AWKWARD_NAMES, barrier

from longpole.core.graph import Graph
from longpole.core.topology import reachable
from longpole.core.traits import GATE, Traits
from longpole.views.exports.diagrams import dot, mermaid
from longpole.views.outline import outline
from longpole.views.terminal_text import printable

needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


def branching():
    needs = {"pick": [], "left": [], "right": ["pick.b"], "note": []}
    traits = {
        "pick": Traits(branches=["a", "b"]),
        "left": Traits(when=["pick.a"]),
        "note": Traits(after=["right"]),
    }
    return Graph(needs, traits=traits)


def graphviz(source):
    return json.loads(
        subprocess.run(["dot", "-Tjson"], input=source.encode(), capture_output=True, check=True).stdout
    )


def drawn_text(part):
    return "".join(step["text"] for step in part.get("_ldraw_", ()) if step["op"] == "T")


def test_mermaid_shows_branches_order_and_the_critical_path():
    assert mermaid(branching(), ["pick", "left"]).splitlines() == [
        "flowchart LR",
        '  n0{{"pick"}}',
        '  n1["left"]',
        '  n2["right"]',
        '  n3["note"]',
        '  n0 ==>|"a"| n1',
        '  n0 -->|"b"| n2',
        "  n2 -.-> n3",
        "  classDef critical stroke:#d9480f,stroke-width:3px",
        "  class n0,n1 critical",
    ]


def test_mermaid_labels_hold_no_syntax():
    lines = mermaid(Graph(dict.fromkeys(AWKWARD_NAMES, ()))).splitlines()[1:]
    labels = [re.fullmatch(r'  n\d+\["((?:[^\W_]|#\d+;)+)"\]', line)[1] for line in lines]
    assert [html.unescape(label.replace("#", "&#")) for label in labels] == list(
        map(printable, AWKWARD_NAMES)
    )


@needs_graphviz
def test_graphviz_reads_branches_order_and_the_critical_path():
    drawing = graphviz(dot(branching(), ["pick", "left"]))
    names = [node["name"] for node in drawing["objects"]]
    edges = {
        (names[edge["tail"]], names[edge["head"]]): (drawn_text(edge), edge.get("style"), "color" in edge)
        for edge in drawing["edges"]
    }
    assert edges == {
        ("pick", "left"): ("a", None, True),
        ("pick", "right"): ("b", None, False),
        ("right", "note"): ("", "dashed", False),
    }


@needs_graphviz
def test_graphviz_draws_awkward_names_as_they_are():
    chain = {name: AWKWARD_NAMES[:position][-1:] for position, name in enumerate(AWKWARD_NAMES)}
    drawing = graphviz(dot(Graph(chain)))
    assert list(map(drawn_text, drawing["objects"])) == list(map(printable, AWKWARD_NAMES))
    assert len(drawing["edges"]) == len(chain) - 1


@pytest.mark.parametrize("draw", [mermaid, dot])
@pytest.mark.parametrize(("before", "after", "edges"), [(300, 200, 500), (300, 1, 300), (2, 3, 6), (0, 3, 0)])
def test_gates_have_no_name_and_do_not_multiply_edges(draw, before, after, edges):
    needs, traits = barrier(before, after)
    source = draw(Graph(needs, traits=traits))
    assert "secret" not in source
    assert source.count("-> ") == edges


def test_the_critical_path_passes_through_a_junction():
    needs, traits = barrier(10, 10)
    source = mermaid(Graph(needs, traits=traits), ["early@3", "late@0"])
    assert re.findall(r"n\d+ ==> n\d+", source) == ["n3 ==> n10", "n10 ==> n11"]


def test_an_empty_graph_is_an_empty_diagram():
    assert mermaid(Graph({})) == "flowchart LR\n"
    assert "label" not in dot(Graph({}))


@pytest.mark.parametrize("seed", range(20))
def test_an_outline_keeps_every_ancestor(seed):
    chance = random.Random(seed)
    needs = {
        f"t{task}": [f"t{other}" for other in range(task) if chance.random() < 0.25] for task in range(40)
    }
    graph = Graph(needs, traits={name: GATE for name in needs if chance.random() < 0.4})
    edges = outline(graph)
    for task in set(range(40)) - graph.hidden:
        drawn = reachable([task], lambda later: [edge.source for edge in edges[later]])
        assert drawn - graph.hidden == reachable([task], graph.waits_for.__getitem__) - graph.hidden


def test_a_chain_of_gates_stays_linear():
    needs = {"gate0": []}
    for step in range(1, 3000):
        needs |= {f"t{step}": [], f"gate{step}": [f"gate{step - 1}", f"t{step}"], f"u{step}": [f"gate{step}"]}
    graph = Graph(needs, traits={name: GATE for name in needs if name.startswith("gate")})
    assert sum(map(len, outline(graph).values())) < 10 * len(graph)
