"""Finds a backdoor in a finished image classifier, and trains it away, with a few hundred clean records.

It reads nothing of the sites', so it costs no privacy, and works whatever protections the job had. `findings` and
`scope` import no torch. Start with `search`, and then read `scanning` and `repairing`.
"""
