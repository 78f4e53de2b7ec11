"""Google's accountant, as an independent answer."""

from dp_accounting.pld import privacy_loss_distribution as pld


def oracle_epsilon(events, delta, *, interval=1e-4):
    """An upper bound that closes on the true ε as the interval shrinks."""
    total = None
    for event in events:
        step = pld.from_gaussian_mechanism(
            event.noise_multiplier, sampling_prob=event.sample_rate, value_discretization_interval=interval
        ).self_compose(event.steps)
        total = step if total is None else total.compose(step)
    return total.get_epsilon_for_delta(delta)
