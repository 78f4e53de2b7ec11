import numpy as np
import pytest

from fl_client.protocol.policy import Policy
from fl_core.base.errors import InputError
from fl_core.data.card import Card
from fl_core.review.vetting import Vetting, vet
from shieldwall.site.data import SiteData
from testbed.pictures import write_photos
from testbed.toy import make_job

TABLE = {
    "table": {"columns": [{"name": "age", "range": [0, 99]}]},
    "model": {"name": "mlp"},
    "classes": ["well", "ill"],
}


def card_of(folder, description, **policy):
    (folder / "rows.csv").write_text("Age,Sex,label\n51,f,Sick\n62,m,well\n")
    np.savez(folder / "arrays.npz", x=np.zeros((3, 4)), y=[0.5, 1.5, 2.5])
    write_photos(folder / "photos", {"red": 2})
    (folder / "data.YAML").write_text(description)
    return SiteData(folder / "data.YAML").read(folder / "cache", Policy(**policy))[0].card


def test_a_card_holds_only_what_its_description_publishes(tmp_path):
    assert card_of(tmp_path, "path: rows.csv") == Card(kind="table", records=2)
    told = card_of(tmp_path, "Path: rows.csv\npublish: [Columns, classes]", label_map={"sick": "ill"})
    assert (told.columns, told.classes) == (("Age", "Sex", "label"), ("ill", "well"))
    assert card_of(tmp_path, "path: photos\npublish: classes").describe() == "2 photos; its classes are 'red'"


@pytest.mark.parametrize(
    ("description", "why"),
    [
        ("publish: [columns]", "path"),
        ("path: rows.csv\npublish: [values]", "publish"),
        ("path: data.YAML", "another description"),
        ("path: photos\npublish: [columns]", "is for a table"),
        ("path: arrays.npz\npublish: [classes]", "these are not"),
        ("path: gone.csv", "gone.csv"),
    ],
)
def test_a_description_that_cannot_be_followed_is_refused(tmp_path, description, why):
    with pytest.raises(InputError, match=why):
        card_of(tmp_path, description)


@pytest.mark.parametrize(
    ("card", "misfit", "doubt"),
    [
        ({"columns": ["AGE", "Label"], "classes": ["ill"]}, None, None),
        ({"columns": ["agee", "label"]}, "no column 'age'", None),
        ({"columns": ["age", "label"], "classes": ["cat"]}, "none of the job's classes", None),
        ({"columns": ["age", "label"]}, None, "their classes"),
        ({}, None, "their columns"),
        ({"kind": "photos"}, "image files", None),
        ({"kind": "arrays", "shape": [7]}, "records are [7]", None),
    ],
)
def test_a_job_is_held_against_a_card(card, misfit, doubt):
    verdict = vet(make_job(**TABLE), Card(**{"kind": "table", "records": 9} | card))
    assert verdict.misfit is None if misfit is None else misfit in verdict.misfit
    assert misfit or (verdict.doubt is None if doubt is None else doubt in verdict.doubt)


@pytest.mark.parametrize(
    ("classes", "second_site", "refused", "unheld"),
    [
        (["Cat", "dog"], ["dog"], False, ()),
        (["cat", "dgo"], ["cat", "dog"], True, ()),
        (["cat", "dgo", "dog"], ["dog"], False, ("dgo",)),
        (["cat", "horse"], ["cat"], False, ("horse",)),
        (["cat", "dgo"], None, False, ()),
    ],
)
def test_one_misspelt_class_is_refused_if_every_site_publishes_its_own(classes, second_site, refused, unheld):
    cards = {
        name: [Card(kind="table", records=9, columns=["age", "label"], classes=own)]
        for name, own in (("first", ["cat", "dog"]), ("second", second_site))
    }
    vetting = Vetting.of(make_job(**TABLE | {"classes": classes}), cards)
    assert (vetting.fits_no_site, vetting.unheld) == (refused, unheld)
    assert refused == any("'dgo', and the job leaves out their 'dog'" in words for words in vetting.misfit_words())
    assert bool(unheld) == any("No site holds a record" in words for words in vetting.doubt_words())
