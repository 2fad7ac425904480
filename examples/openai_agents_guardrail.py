"""A tool guardrail for the OpenAI Agents SDK, which checks each call before it runs.

@function_tool(tool_input_guardrails=[guardrail(reranker)])
def cancel_order(order_id: str) -> str: ...

Runner.run(agent, request, context={}, hooks=Remember())
"""

from agents import RunHooks, ToolGuardrailFunctionOutput, tool_input_guardrail


class Remember(RunHooks):
    """A guardrail is not given the conversation, so this keeps it in the run's context."""

    async def on_llm_start(self, context, agent, system_prompt, input_items):
        context.context["messages"] = [{"role": "system", "content": system_prompt}, *input_items]


def guardrail(reranker):
    @tool_input_guardrail
    async def check_call(data):
        messages, call = data.context.context["messages"], data.context.tool_call
        if verdict := await reranker.acheck_call(messages, call, tools=data.agent.tools):
            return ToolGuardrailFunctionOutput.allow()
        return ToolGuardrailFunctionOutput.reject_content(f"This call was not run.\n{verdict.feedback}")

    return check_call
