"""A scenario takes a Rig and yields Figures. Its docstring is its line in the help."""

from bench.scenarios import bursts, chains, commands, cost, loops, policies, quiet, reading, steady

USUAL = (
    bursts.burst,
    bursts.big_burst,
    bursts.spread,
    bursts.far_node,
    cost.cost,
    cost.turn,
    cost.neighbour,
    quiet.lateness,
    quiet.big_result,
    steady.many_jobs,
    policies.run_now,
    policies.group,
    policies.failures,
    policies.backfill,
    policies.trigger,
    chains.chains,
    chains.copy,
    loops.loops,
    loops.purge,
    commands.explain,
    commands.apply,
    commands.imports,
)
LONG = (reading.history, reading.console, steady.old_snapshot, steady.soak)
