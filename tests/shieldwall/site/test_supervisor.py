"""The policy file, as it is edited under a running daemon."""

from shieldwall.site.supervisor import PolicyFile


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
