"""Has the results of a call take over the memory of operands that nothing reads afterwards."""

import collections
import itertools
from collections.abc import Mapping

from baracuda_jax._core.arguments import DType
from baracuda_jax._fusion.calls import Call


def overwriting(call: Call, operand_count: int, spent: Mapping[int, DType]) -> Call:
    """The thread that stores an element must be the one that loaded it, and be done with it. So
    the two views are equal, and no reduction follows the store.
    """
    stages: list[int] = []
    uses = collections.defaultdict(list)
    for number, each in enumerate(call.instructions):
        before = max(map(stages.__getitem__, each.arguments), default=0)
        stages.append(before + each.op.startswith(("reduce_", "sum_across")))
        if each.op.startswith(("load", "store")):
            uses[call.views[each.detail][0]].append(number)
    instructions, aliases = list(call.instructions), dict(call.aliases)
    for operand, result in itertools.product(spent, range(len(call.results))):
        loads, stores = uses[operand], uses[operand_count + result]
        if operand in aliases or result in aliases.values() or not len(loads) == len(stores) == 1:
            continue
        read, written = (call.views[instructions[x].detail][1] for x in (*loads, *stores))
        is_whole = all(step or n == 1 for step, n in zip(read.steps, call.extents, strict=True))
        is_alike = read == written and spent[operand] == call.results[result][1]
        if is_whole and is_alike and stages[stores[0]] == max(stages) and not call.across:
            instructions[loads[0]] = instructions[loads[0]]._replace(op="load_overwritten")
            aliases[operand] = result
    return call._replace(instructions=tuple(instructions), aliases=tuple(aliases.items()))
