import gc
import weakref

from otel_dra.model.attributes import EMPTY, MAX_VALUE_LENGTH, Attributes
from otel_dra.model.text import printable_text


def test_equal_sets_are_one_object_and_empty_values_are_absent():
    assert Attributes.of({"b": 2, "a": "1", "c": "", "d": None}) is Attributes.of({"a": "1"}) | Attributes.of(
        {"b": "2"}
    )
    assert Attributes.shared_by([Attributes.of({"a": 1}), Attributes.of({"a": 2})]) is EMPTY


def test_a_long_lived_set_does_not_keep_a_departed_holders_alive():
    device = Attributes.of({"hw.id": "GPU-0"})
    holder = Attributes.of({"k8s.pod.name": "gone"})
    unions = [weakref.ref(union) for union in (device | holder, holder | device | device, holder)]
    del holder
    gc.collect()
    assert [union() for union in unions] == [None] * 3


def test_a_value_is_cut_at_the_limit():
    assert len(Attributes.of({"a": "x" * 10**6}).get("a")) == MAX_VALUE_LENGTH


def test_control_characters_are_spelled_out():
    assert printable_text("é\x1b[2J\nforged\u202e") == "é\\x1b[2J\\nforged\\u202e"
