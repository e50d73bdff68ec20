"""A log's kinds of event: how their column is found, and how each kind is used."""

import pytest

from tests.data.helpers import NOON, SECOND, as_csv, histories, write
from tta4sr import InputError
from tta4sr.ingest.events import read_events
from tta4sr.ingest.histories import read_histories, with_stored
from tta4sr.ingest.options import LogOptions

SHOP = ["view", "view", " View", "cart", "remove_from_cart", "purchase", ""]


def log(folder, kinds, column="event_type", name="log.csv"):
    """The user `u` has the item n at second n, with the nth kind."""
    rows = [("u", n, NOON + n, kind) for n, kind in enumerate(kinds)]
    return str(write(folder, as_csv(rows, f"user,item,time,{column}"), name))


def uses(path, **options):
    kinds = read_events(str(path), LogOptions(**options)).kinds
    return {kind.name: (kind.rows, kind.use) for kind in kinds}


@pytest.mark.parametrize(
    "column", ["event", "eventType", "Action", "feedback_type", "behavior_type"]
)
def test_a_usual_column_is_found_and_removals_are_left_out(tmp_path, column):
    events = read_events(log(tmp_path, SHOP, column), LogOptions())
    assert events.options.kind == column and events.dropped == {"ignored_kind": 1}
    names = [events.kinds[number].name for number in events.table["kind"]]
    assert names == ["view", "view", "view", "cart", "purchase", "(empty)"]


def test_flags_name_kinds_in_any_case(tmp_path):
    flags = {"target_kind": ("PURCHASE ", "Remove_From_Cart"), "ignore_kind": ("(empty)",)}
    assert uses(log(tmp_path, SHOP), **flags) == {
        "purchase": (1, "target"),
        "remove_from_cart": (1, "target"),
        "cart": (1, "history"),
        "view": (3, "history"),
        "(empty)": (1, "ignored"),
    }
    with pytest.raises(InputError, match="'View' is both"):
        LogOptions(target_kind=("View",), ignore_kind=("view",))


OPPOSITE = [
    *["remove_from_cart_click", "dislike_clicked", "item_hidden", "block"],
    *["removeFromCart", "REMOVEFROMLIST", "Product Removed", "cart.remove", "dislike", "Unliked"],
    *["un-follow", "thumbs_down", "ThumbsDown", "return", "customer_return", "Order Refunded"],
    *["cancel", "order_cancelled", "hide", "not_interested", "downvote", "unfavorite", "skip"],
]
INTEREST = [
    *["promo_block_view", "hidden_gem_click", "not_cancelled", "no_refund", "undo_dislike"],
    *["remove_dislike", "free_cancellation_booking"],
    *["returning_visit", "return_visit", "view_return_policy", "like", "thumbs_up", "unhide"],
    *["follow", "interested", "download", "unlock", "skip_intro", "add_to_cart", "blockbuster"],
]


def test_the_opposite_of_interest_is_told_by_whole_words(tmp_path):
    found = uses(log(tmp_path, (OPPOSITE + INTEREST) * 2))
    assert {name for name, (_, use) in found.items() if use == "ignored"} == set(OPPOSITE)


@pytest.mark.parametrize(
    "values",
    [
        [f"e{n}" for n in range(20)],
        [f"cancel {n % 200}" for n in range(2000)],
        ["I had to return it since it was too small", "It was just what I wanted"] * 9,
        [""] * 5,
    ],
    ids=["ids", "very many", "free text", "nothing"],
)
def test_a_column_that_holds_no_kinds_is_not_taken(tmp_path, values):
    events = read_events(log(tmp_path, values, "event"), LogOptions())
    assert (events.options.kind, events.kinds, events.dropped) == ("none", (), {})
    assert events.table.columns == ["user", "item", "time"]


def test_a_vague_column_that_describes_the_item_holds_no_kinds(tmp_path):
    assert uses(log(tmp_path, ["block", "doll"], "Type")) == {}
    assert len(uses(log(tmp_path, ["block", "doll"], "type"), target_kind=("doll",))) == 2
    both = write(tmp_path, "user,item,time,type\nu,a,1,like\nv,a,2,hide\n")
    assert uses(both) == {"like": (1, "target"), "hide": (1, "ignored")}


def test_disliked_items_are_kept_apart_so_that_they_are_not_recommended(tmp_path):
    path = log(tmp_path, ["view", "dislike", "impression", "return"])
    options = LogOptions(ignore_kind=("impression",), until=(NOON + 3) * SECOND)
    (user,) = read_histories(path, options).table(0, 1).to_pylist()
    assert (user["items"], user["low_rated"]) == (["0"], ["1"])


def test_the_flag_names_the_column_or_none(tmp_path):
    assert len(histories(log(tmp_path, SHOP), kind="none")["u"]) == len(SHOP)
    assert uses(log(tmp_path, [1, 4, 1], "what"), kind="what") == {
        "1": (2, "target"),
        "4": (1, "target"),
    }
    concerts = write(tmp_path, "user,event,time\nu,Return of the King,1\n")
    assert histories(concerts, item="event") == {"u": ["Return of the King"]}
    with pytest.raises(InputError, match="more than the limit of 127 kinds"):
        uses(log(tmp_path, range(200)), kind="event_type")


def test_only_a_current_log_may_lack_a_kind_that_is_named(tmp_path):
    options = LogOptions(target_kind=("buy",))
    with pytest.raises(InputError, match=r"kind 'buy'; choose from .*'cart', 'purchase'"):
        read_events(log(tmp_path, SHOP), options)
    with pytest.raises(InputError, match="name the column of kinds with --kind"):
        read_events(log(tmp_path, SHOP, "what"), options)
    assert len(read_histories(log(tmp_path, SHOP), options).items.values) == 6


def test_a_target_survives_a_merge_in_either_order(tmp_path):
    options = LogOptions(target_kind=("purchase",), keep_repeats=True, merge_duplicates=True)
    for kinds in ("view", "purchase"), ("purchase", "view"):
        rows = as_csv([("u", "a", NOON, kind) for kind in kinds], "user,item,time,event")
        found = read_histories(str(write(tmp_path, rows)), options)
        assert found.table(0, 1, ["kinds"])["kinds"].to_pylist() == [["purchase"]]


def test_a_kind_that_never_has_an_item_is_no_broken_export(tmp_path):
    rows = [("u", n, NOON, "view") for n in range(20)] + [("u", "", NOON, "login")] * 30
    path = write(tmp_path, as_csv(rows, "user,item,time,event"))
    assert uses(path) == {"view": (20, "target"), "login": (30, "ignored")}
    assert read_events(str(path), LogOptions()).dropped == {"no_item": 30}
    for kind in "view", "":
        write(tmp_path, as_csv(rows, "user,item,time,event").replace("login", kind))
        with pytest.raises(InputError, match=r"60\.0% of the rows are incomplete"):
            uses(path)
    write(tmp_path, as_csv(rows, "user,item,time,event").replace("u,,", ",a,"))
    with pytest.raises(InputError, match="30 no user"):
        uses(path)


def test_kinds_may_be_in_folder_names_or_in_only_some_files(tmp_path):
    for folder, item in ("event=like", "a"), ("event=unlike", "b"), ("old", "c"):
        write(tmp_path, f"user,item,time\nu,{item},{ord(item)}\n", f"log/{folder}/part.csv")
    assert histories(tmp_path / "log") == {"u": ["a", "c"]}


def test_a_current_log_needs_its_kinds_only_if_some_were_left_out(tmp_path):
    names = {"format": "csv", "user": "user", "item": "item", "time": "time", "kind": "event_type"}
    keeps_all, leaves_out = LogOptions(**names), LogOptions(**names, ignore_kind=("hide",))
    renamed, without = log(tmp_path, SHOP, "action", "a.csv"), log(tmp_path, SHOP, "note", "b.csv")
    assert len(read_histories(renamed, with_stored(renamed, {}, leaves_out, False)).kinds) == 5
    assert with_stored(without, {}, keeps_all, False).kind == "none"
    assert with_stored(without, {}, leaves_out, True).kind == "none"
    with pytest.raises(InputError, match=r"judged without 'hide'.*has no kinds"):
        with_stored(without, {}, leaves_out, False)
