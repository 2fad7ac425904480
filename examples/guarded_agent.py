"""A local model works through a task of three steps. Each call is checked before it runs, and its report afterwards.

python examples/guarded_agent.py [MODEL]
"""

import json
import sys

from transformers import AutoModelForCausalLM

from grm_rerank import Reranker
from grm_rerank.adapting import calls_in
from grm_rerank.generators import TransformersGenerator

MOST_TURNS = 7
ORDERS = {"A-17": "desk lamp", "A-23": "kettle"}


def find_customer(email: str):
    """Get the id of the customer with this email address."""
    return {"customer_id": "C-204"} if email == "ines@harbour.example" else {"error": "no such customer"}


def list_orders(customer_id: str):
    """List a customer's orders, with the order_id of each."""
    return [{"order_id": each, "item": item} for each, item in ORDERS.items()]


def cancel_order(order_id: str):
    """Cancel an order. Get its order_id from list_orders first."""
    return {"cancelled": order_id} if order_id in ORDERS else {"error": "no such order"}


tools = {each.__name__: each for each in (find_customer, list_orders, cancel_order)}
offered = list(tools.values())
name = sys.argv[1] if sys.argv[1:] else "ibm-granite/granite-3.3-2b-instruct"
model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")  # bfloat16 is slow on most CPUs.
reranker, llm = Reranker.from_pretrained(model), TransformersGenerator(model, temperature=0, max_tokens=80)

instructions = (
    'Call one tool at a time, as <|tool_call|>[{"name": ..., "arguments": ...}], and wait for its result. '
    "When the task is done, tell the user in one sentence."
)
messages = [
    {"role": "system", "content": instructions},
    {"role": "user", "content": "I'm ines@harbour.example. Please cancel my kettle."},
]
for _ in range(MOST_TURNS):
    [reply] = llm(messages, 1, tools=offered)
    last_paragraph = reply.text.split("\n\n")[-1]  # A small model may chat before it makes its call.
    if not (calls := calls_in(last_paragraph, offered)):
        report = reranker.check(messages, reply, tools=offered)
        print(f"{'Backed' if report else 'Not backed'} ({report.confidence:.2f}): {reply.text}")
        if report:
            break
        messages.append({"role": "assistant", "content": reply.text})
        messages.append({"role": "user", "content": "That has not been done yet. Make the next tool call."})
        continue
    name, arguments = calls[0]
    call = {"name": name, "arguments": arguments}
    verdict = reranker.check_call(messages, call, tools=offered)
    print(f"{'Ran' if verdict else 'Held'} ({verdict.confidence:.2f}): {name} {json.dumps(arguments)}")
    result = json.dumps(tools[name](**arguments)) if verdict else f"It was not run.\n{verdict.feedback}"
    # Granite's chat template shows only a message's content.
    messages.append({"role": "assistant", "content": json.dumps([call]), "tool_calls": [{"function": call}]})
    messages.append({"role": "tool", "content": result})
