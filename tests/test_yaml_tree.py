import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from otel_dra import yaml_tree
from otel_dra.net.web_config import parse_web_config

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=6)
TREES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=4), inner), max_leaves=12
)
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@given(TREES)
def test_a_tree_reads_as_pyyaml_reads_it(tree):
    text = yaml.safe_dump(tree)
    assert yaml_tree.Loader(text.encode()).document() == yaml.safe_load(text)


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("a: 1\na: hunter2", 2, 'duplicate key "a"'),
        ("a: 1\n[hunter2]: 2", 2, "a key must be plain text"),
        ("a:\n  " + "[" * 5000, 2, "deeper than the limit"),
        ("a: *hunter2", 1, "no complete anchor"),
        ("a: 1\nb: !!int hunter2", 2, "not of the type"),
        ("a: !!bool hunter2", 1, "not of the type"),
        ("a: !!timestamp hunter2", 1, "not of the type"),
        ("a: 1\n---\nhunter2", 3, "a second document"),
        (BOMB, 14, "over 50000 values"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_gives_the_line_and_quotes_no_value(text, line, message):
    with pytest.raises(yaml_tree.Refusal, match=message) as error:
        yaml_tree.Loader(text).document()
    assert error.value.line == line
    assert "hunter2" not in str(error.value)


def test_without_aliases_one_is_refused_and_any_number_of_values_is_taken(monkeypatch):
    monkeypatch.setattr(yaml_tree, "MAX_VALUES", 2)
    assert yaml_tree.Loader("[1, 2, 3]", aliases=False).document() == [1, 2, 3]
    with pytest.raises(yaml_tree.Refusal, match="it has YAML aliases"):
        yaml_tree.Loader("[&a 1, *a]", aliases=False).document()


def test_a_web_config_keeps_yamls_types_and_never_quotes_a_repeated_key():
    assert parse_web_config(b"http_server_config: {http2: no}").http_server_config.http2 is False
    with pytest.raises(ValueError, match=r"^line 1: a key is repeated, or is not a plain word$"):
        parse_web_config(b"basic_auth_users: {alice:hunter2, alice:hunter2}")
