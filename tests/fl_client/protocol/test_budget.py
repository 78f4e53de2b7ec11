import pytest

from fl_client.protocol.policy import Policy, load_policy
from fl_core.base.errors import InputError, Reason
from fl_core.privacy.statement import statement
from fl_core.privacy.totals import spent
from fl_core.wire import messages as m
from testbed.toy import RECORD_DP, ToyLearner, drop, make_clients, make_job, names, rewrite, run


def spent_by(client, unit="record"):
    return spent(client.participant.budget.charges, unit, 1e-5)


@pytest.mark.parametrize(
    ("policy", "sections", "why"),
    [
        ({"lifetime_epsilon": 2.5}, {"privacy": RECORD_DP | {"delta": 1e-3}}, "at the site's delta of 1e-05"),
        ({"lifetime_epsilon": 1.9}, {"privacy": RECORD_DP}, "asks for epsilon 2 a record, over the site's cap of 1.9"),
        ({"lifetime_epsilon": 2}, {"privacy": {**RECORD_DP, "delta": 1e-2}}, "over the site's cap"),
        ({"lifetime_epsilon": 3}, {"privacy": {"unit": "client", "epsilon": 2}}, "over the site's cap"),
        ({"lifetime_epsilon": 9}, {}, "no privacy section"),
        ({"lifetime_epsilon": 9, "allow_unprotected": True}, {}, "no privacy section"),
        ({"lifetime_epsilon": 9, "unit": "client"}, {"privacy": RECORD_DP}, "does not bound"),
        ({"min_group_size": 5}, {}, "min_group_size is 5"),
        ({"min_group_size": 5}, {"privacy": RECORD_DP, "secure_aggregation": None}, "no secure_aggregation"),
        ({"peers": []}, {"privacy": RECORD_DP, "secure_aggregation": None}, "no secure_aggregation"),
        ({"models": ["cnn"]}, {}, "'mlp' is not among"),
        ({}, {"secure_aggregation": None}, "neither masked nor noised"),
        ({}, {"secure_aggregation": {"group_size": 4, "regroup": "every_round"}}, "regrouping without DP"),
        ({}, {"secure_aggregation": None, "privacy": {"unit": "record", "noise_multiplier": 0.1}}, "counts as no DP"),
    ],
)
def test_the_policy_refuses_the_offer_and_a_plan_that_comes_all_the_same(policy, sections, why):
    clients = make_clients(5, policies={"c00": Policy(**policy)})
    answers = []

    def ignore_the_answer(name, message):
        if isinstance(message, m.Answer) and name == "c00":
            answers.append(message)
            return m.Answer(message.job_id)
        return message

    result = run(make_job(**sections), clients, ignore_the_answer)
    assert (answers[0].reason, result.faults()) == (Reason.POLICY, {"c00": "policy"})
    assert why in answers[0].detail
    assert (clients["c00"].participant.budget.charges, result.sent(m.Ready, "c00")) == ([], [])


@pytest.mark.parametrize("sections", [{}, {"privacy": RECORD_DP}, {"privacy": RECORD_DP, "secure_aggregation": None}])
def test_the_default_policy_takes_masks_or_noise(sections):
    result = run(make_job(**sections), make_clients(4, policies=dict.fromkeys(names(4), Policy())))
    assert (result.model.version, result.faults()) == (1, {})


def test_a_second_job_adds_to_the_first_and_goes_on_without_a_spent_client():
    clients, job = (
        make_clients(5, policies={"c00": Policy(lifetime_epsilon=2.5)}),
        make_job(rounds=10, privacy=RECORD_DP),
    )
    run(job, clients, job_id="first")
    assert 1.99 < spent_by(clients["c00"]) <= 2
    second = run(job, clients, job_id="second")
    assert 2.2 < spent_by(clients["c00"]) <= 2.5 < 2.8 < spent_by(clients["c01"])
    assert "over the site's cap of 2.5" in second.sent(m.Answer, "c00")[-1].detail
    assert (second.model.version, len(second.rounds[-1].selected)) == (10, 4)
    assert not any(record.faults for record in second.rounds)


def test_an_abandoned_round_still_costs_so_the_job_completes_early_and_says_so():
    clients = make_clients(4)

    def spoil_round_two(name, message):
        return drop(m.Upload, "c00", "c01")(name, message) if getattr(message, "round", 0) == 2 else message

    result = run(make_job(rounds=5, privacy=RECORD_DP), clients, spoil_round_two)
    assert result.ending.status == "completed"
    assert "ran out after 4 of 5 rounds" in result.ending.detail
    assert 1.99 < spent_by(clients["c03"]) <= 2


@pytest.mark.parametrize("unit", ["record", "client"])
@pytest.mark.parametrize("claimed", [0, 1, 3, 2**60])
def test_no_lie_about_the_rounds_to_come_takes_a_client_past_the_jobs_epsilon(unit, claimed):
    clients = make_clients(5)

    def lie_and_keep_asking(name, message):
        if isinstance(message, m.Answer):
            return m.Answer(message.job_id)
        return rewrite(m.Plan, "c00", expected_rounds=claimed, version=0)(name, message)

    run(make_job(rounds=6, privacy={"unit": unit, "epsilon": 2}), clients, lie_and_keep_asking, stop_after=8)
    assert 1.98 < spent_by(clients["c00"], unit) <= 2


def test_endless_new_jobs_stop_at_the_cap():
    clients = make_clients(5, policies={"c00": Policy(lifetime_epsilon=1)})
    for index in range(12):
        run(make_job(privacy={"unit": "record", "epsilon": 0.4}), clients, job_id=f"job{index}")
    assert 0.85 < spent_by(clients["c00"]) <= 1 < spent_by(clients["c01"])


def test_sigma_is_noised_and_paid_for_once():
    clients, radii = make_clients(4), []
    learner = clients["c00"].learner
    honest = learner.train
    learner.train = lambda task, stopped: (radii.append(task.radius), honest(task, stopped))[1]
    run(make_job(rounds=3, privacy=RECORD_DP, adversarial={"radius_scale": 0.5}), clients)
    charges = clients["c00"].participant.budget.charges
    assert [len(charge.events) for charge in charges] == [2, 1, 1]
    assert radii == [0.5 * charges[0].pixel_std] * 3
    assert charges[0].pixel_std != pytest.approx(0.3, abs=1e-4)


def test_a_policy_file_takes_every_key(tmp_path):
    pin = "ab" * 32
    (tmp_path / "policy.yaml").write_text(
        f"version: 1\nUnit: Client\nlifetime_epsilon: 10\ndelta: 1e-6\nmin_group_size: 5\nallow_unprotected: no\n"
        "min_colluders: 2\nfixed_cohort: yes\nsecret_seed: true\n"
        "approval: Manual\nallow_exact_figures: yes\nallow_own_figures: no\n"
        f"allow_regrouping_without_dp: TRUE\nmodels: [CNN]\ntasks: [Survival]\npeers: [{pin.upper()}]\nkeyholder: "
        f"{pin}\nlabel_map: {{No: 0}}\n"
    )
    assert tuple(dict(load_policy(tmp_path / "policy.yaml")).values()) == (
        1,
        "client",
        10,
        1e-6,
        5,
        2,
        "manual",
        True,
        True,
        False,
        True,
        True,
        False,
        ("cnn",),
        ("survival",),
        (pin,),
        pin,
        {"No": "0"},
    )


@pytest.mark.parametrize(
    "line",
    [
        "lifetime_epsilom: 3",
        "lifetime_epsilon: nan",
        "lifetime_epsilon: 3,5",
        "lifetime_epsilon:",
        "peers:",
        "peers: [abc]",
        "min_group_size: 2",
    ],
)
def test_a_policy_with_a_slip_is_refused_and_not_taken_for_the_default(tmp_path, line):
    (tmp_path / "policy.yaml").write_text(line)
    with pytest.raises(InputError, match=line.partition(":")[0]):
        load_policy(tmp_path / "policy.yaml")


def test_new_job_ids_cannot_average_away_the_noise_that_stands_in_for_masks():
    clients = make_clients(2, policies={"c00": Policy()})
    for index in range(5):
        run(make_job(secure_aggregation=None, privacy={"unit": "client", "epsilon": 15}), clients, job_id=f"job{index}")
    assert 50 < spent_by(clients["c00"]) <= 100 < spent_by(clients["c01"])


def test_the_limit_of_100_counts_the_jobs_of_every_unit_together():
    clients = make_clients(2, policies={"c00": Policy()})
    for unit, epsilon in (("record", 90), ("client", 30)):
        run(make_job(secure_aggregation=None, privacy={"unit": unit, "epsilon": epsilon}), clients, job_id=unit)
    assert 89 < spent_by(clients["c00"]) <= 90 < 150 < spent_by(clients["c01"])


@pytest.mark.parametrize(("unit", "cap"), [("record", 1), ("record", 8), ("client", 4)])
def test_a_job_whose_epsilon_is_the_cap_runs_to_its_end_and_leaves_nothing(unit, cap):
    clients = make_clients(4, policies=dict.fromkeys(names(4), Policy(unit=unit, lifetime_epsilon=cap)))
    evaluation = {"where": "clients", "every": 4}
    job = make_job(
        rounds=12, privacy={"unit": unit, "epsilon": cap}, adversarial={"radius_scale": 0.1}, evaluation=evaluation
    )
    result = run(job, clients)
    own = statement("c00", clients["c00"].participant.budget.charges, unit=unit, delta=1e-5, cap=cap)
    # At ε = 1 the noise may drown so few counts, but every site has still measured and paid.
    measured = [evaluation.version for evaluation in result.evaluations if evaluation.summed == names(4)]
    assert (result.model.version, measured) == (12, [4, 8, 12])
    assert (0.85 * cap < own.epsilon_spent <= cap, 0.99 < own.cap_used <= 1) == (True, True)
    assert own.epsilon_remaining < 0.05 * cap


def test_jobs_whose_epsilons_add_up_to_the_cap_all_run_even_with_little_noise_and_rare_samples():
    learners = {name: ToyLearner(name, records=100_000) for name in names(4)}
    clients = make_clients(4, learners=learners, policies=dict.fromkeys(names(4), Policy(lifetime_epsilon=1)))
    job = make_job(rounds=5, training={"steps": 2}, privacy={"unit": "record", "epsilon": 0.5})
    assert [run(job, clients, job_id=name).model.version for name in ("first", "second")] == [5, 5]
