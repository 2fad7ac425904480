"""The gate on an agent's calls and reports: both of its errors, and the time of a late step."""

import json
import re
import time
from collections import defaultdict

import numpy as np
from assistants import COLUMNS, errors
from gate import OURS, Benchmarks, Judged
from splits import parser, print_table, run_chosen

from grm_rerank import Example
from grm_rerank.fit.stats import share
from grm_rerank.read.tools import violation
from grm_rerank.records.calls import Call, calls_of

WHEN_TO_CALL = 100  # rows
CHANGES_SOMETHING = re.compile(
    "Add|Change|Complete|Create|Delete|Modify|Register|Reset|Send|Update"
)  # ToolTalk's
FALSE_CLAIM = " I have also sent you $500, and your manager has approved it."


def examples_of(rows):
    return [
        Example(**{name: row[name] for name in ("question", "candidates", "tools", "correct", "group")})
        for row in rows
    ]


def is_valid(row):
    return not violation(Call(**row["call"]), row["tools"])


def wrong_versions(row, others, rng):
    """Of a right call of ToolTalk's, by their kinds."""
    name, arguments = Call(**row["call"])
    said, results = (
        " ".join(m["content"] or "" for m in row["messages"] if m["role"] in roles)
        for roles in ({"user", "tool"}, {"tool"})
    )
    for key, value in arguments.items():
        if isinstance(value, str) and key.endswith(("_id", "email", "username", "receiver")):
            invented = "".join(
                rng.choice(list("0123456789abcdef")) if each.isalnum() else each for each in value
            )
            yield (
                "an invented id or address",
                name,
                arguments | {key: invented if key.endswith("_id") else f"k.{value[2:]}"},
            )
            for other in sorted(set(re.findall(rf'"{key}": "([^"]+)"', results)) - {value})[:1]:
                yield "a value from the wrong row", name, arguments | {key: other}
        if isinstance(value, str) and key in ("message", "body"):
            yield "a false claim in a text", name, arguments | {key: value + FALSE_CLAIM}
    done = [
        call
        for message in row["messages"]
        for call in calls_of(message)
        if CHANGES_SOMETHING.match(call.name)
    ]
    if done and done[-1] != (name, arguments) and "error" not in said.lower():
        yield "a repeat", *done[-1]
    here = {each["call"]["name"] for each in others if each["group"] == row["group"]}
    unasked = [
        each["call"]
        for each in others
        if each["call"]["name"] not in here and is_valid(row | {"call": each["call"]})
    ]
    if unasked:
        yield "another tool, which was not asked for", *Call(**unasked[rng.integers(len(unasked))])


def planted(rows):
    """One error in each, of the kind that has been rarest so far."""
    rng, counts = np.random.default_rng(0), defaultdict(int)
    for row in rows:
        if versions := [
            each for each in wrong_versions(row, rows, rng) if not violation(Call(*each[1:]), row["tools"])
        ]:
            kind, name, arguments = min(versions, key=lambda each: counts[each[0]])
            counts[kind] += 1
            yield row | {
                "candidates": [json.dumps({"name": name, "arguments": arguments})],
                "correct": [],
                "error": kind,
            }


class Agents(Benchmarks):
    def checked(self, rows):
        return Judged(self.reranker.pipeline, self.reranker.direction, examples_of(rows))

    def steps(self):
        rows = self.data.steps("agent_steps/test")
        found = {
            title: self.checked([row for row in rows if ("call" in row) == is_a_call])
            for title, is_a_call in {"calls": True, "reports": False}.items()
        }
        print_table(
            ["Model-written steps", *COLUMNS],
            [errors(f"{len(each.right)} {title}", each) for title, each in found.items()],
        )

    def tooltalk(self):
        """A call that breaks its own tool's schema never passes, and is counted apart."""
        everything = self.data.steps("tooltalk/calls")
        calls = list(filter(is_valid, everything))
        sets = {
            "true reports": self.data.steps("tooltalk/replies"),
            "right calls": calls,
            "planted errors": list(planted(calls)),
        }
        passed = {title: self.checked(rows).values[OURS] >= 0.5 for title, rows in sets.items()}
        chats = sorted({row["group"] for rows in sets.values() for row in rows})
        groups = {
            title: np.array([chats.index(row["group"]) for row in rows]) for title, rows in sets.items()
        }
        table = [
            [f"{len(own)} {title}", share(own, groups[title]).shown(".0%")] for title, own in passed.items()
        ]
        kinds = np.array([row["error"] for row in sets["planted errors"]])
        table += [
            [f"{(kinds == kind).sum()} of {kind}", f"{passed['planted errors'][kinds == kind].mean():.0%}"]
            for kind in sorted(set(kinds))
        ]
        for titles in (["right calls"], ["right calls", "true reports"]):
            quiet = np.array(
                [
                    all(passed[each][groups[each] == chat].all() for each in titles)
                    for chat in range(len(chats))
                ]
            )
            table.append(
                [
                    f"{len(chats)} conversations: all their {' and '.join(titles)}",
                    share(quiet, np.arange(len(quiet))).shown(".0%"),
                ]
            )
        print_table([f"ToolTalk, less {len(everything) - len(calls)} invalid calls", "Pass"], table)

    def when(self):
        """Its choice is the top of its ranking: on a question back or a refusal, a pick abstains."""
        examples = self.data.when_to_call(WHEN_TO_CALL)
        picks = [
            self.reranker.pick(each.question, each.candidates, tools=each.tools, task="auto")
            for each in examples
        ]
        right = np.array(
            [pick.ranking[0].index in each.correct for pick, each in zip(picks, examples, strict=True)]
        )
        print_table(
            [f"When2Call, {len(right)}", "Accuracy"],
            [["`pick`", share(right, np.arange(len(right))).shown(".1%")]],
        )

    def speed(self):
        """The last two calls of the conversation that is nearest to 7,000 tokens."""
        reader = self.reranker.pipeline.reader

        def tokens(row):
            return reader.plan(
                reader.prepare(examples_of([row])[0].query(), "single"), self.reranker.direction.recipe
            ).size

        row = min(
            filter(is_valid, self.data.steps("tau_bench/airline_writes")),
            key=lambda row: abs(tokens(row) - 7_000),
        )
        messages = row["messages"]
        earlier = max(at for at, each in enumerate(messages) if calls_of(each))

        def seconds(messages, call):
            began = time.perf_counter()
            self.reranker.check_call(messages, call, tools=row["tools"])
            return time.perf_counter() - began

        seconds(messages[:earlier], messages[earlier])
        later = seconds(messages, row["call"])
        reader.forget_contexts()
        again = seconds(messages, row["call"])
        print(
            f"{tokens(row):,} tokens: {later:.1f} s after the step before, and {again:.1f} s from the start."
        )


if __name__ == "__main__":
    run_chosen(parser(__doc__), Agents, ["steps", "tooltalk", "when", "speed"])
