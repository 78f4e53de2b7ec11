"""The policy file, as it is edited under a running daemon."""

import pytest

from fl_client.protocol.policy import Policy
from shieldwall.site.followed_policy import PolicyFile

STRICT = f"""\
allow_own_figures: false
unit: person
lifetime_epsilon: 1
delta: 1e-7
min_group_size: 5
min_colluders: 3
approval: manual
fixed_cohort: true
secret_seed: true
models: [mlp]
tasks: [classification]
peers: [{"a" * 64}]
label_map: {{Sick: ill}}
"""


def edited(tmp_path, before, after):
    (path := tmp_path / "policy.yaml").write_text(before)
    file = PolicyFile(path)
    earlier = file.policy
    path.write_text(after)
    file.look()
    file.look()
    return earlier, file.policy


def test_a_policy_holds_only_once_its_file_has_stood_still(tmp_path):
    (path := tmp_path / "policy.yaml").write_text("unit: record\nlifetime_epsilon: 1\n")
    file = PolicyFile(path)
    path.write_text("unit: record\n")
    assert (file.look(), file.policy.lifetime_epsilon) == (False, 1)
    path.write_text("unit: record\nlifetime_epsilon: 2\n")
    assert ([file.look(), file.look(), file.look()], file.policy.lifetime_epsilon) == ([False, True, False], 2)


def test_a_file_that_is_removed_emptied_or_misspelt_lifts_no_cap(tmp_path, caplog):
    (path := tmp_path / "policy.yaml").write_text("lifetime_epsilon: 1")
    file = PolicyFile(path)
    for change in (path.unlink, path.touch, lambda: path.write_text("lifetime_epsilom: 1")):
        change()
        assert ([file.look(), file.look(), file.look()], file.policy.lifetime_epsilon) == ([False] * 3, 1)
    assert caplog.text.count("The earlier policy stays in force.") == 3


@pytest.mark.parametrize(
    "after",
    [STRICT.partition("unit")[0], "{}", STRICT.replace("lifetime", "# lifetime").replace("peers", "# peers")],
    ids=["cut short", "no keys", "commented out"],
)
def test_a_safeguard_that_is_only_missing_from_the_file_stays(tmp_path, caplog, after):
    earlier, now = edited(tmp_path, STRICT, after)
    assert (now, "lifetime_epsilon" in caplog.text) == (earlier, True)


def test_a_safeguard_is_lifted_by_saying_so_and_a_permission_by_leaving_it_out(tmp_path):
    before = "lifetime_epsilon: 1\nfixed_cohort: true\nallow_unprotected: true\nmin_colluders: 0\ndelta: 1e-4"
    assert edited(tmp_path, before, "Lifetime_Epsilon: null")[1] == Policy(fixed_cohort=True)


def test_a_round_waits_for_a_file_that_has_just_changed_and_for_no_other(tmp_path):
    naps = []
    (path := tmp_path / "policy.yaml").write_text("lifetime_epsilon: 10")
    file = PolicyFile(path)
    assert (file.settled(naps.append).lifetime_epsilon, naps) == (10, [])
    path.write_text("lifetime_epsilon: 1")
    assert (file.settled(naps.append).lifetime_epsilon, len(naps)) == (1, 1)
