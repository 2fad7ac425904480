"""A LangChain chat model that says what it is told to."""

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

USAGE = {"input_tokens": 10, "output_tokens": 2, "total_tokens": 12}


class Seeded(BaseChatModel):
    """Says the line that its seed numbers, or raises it."""

    lines: list
    seed: int = 0
    temperature: float = 1

    @property
    def _llm_type(self):
        return "seeded"

    def bind_tools(self, tools, **kwargs):
        return self.bind(tools=tools)

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        line = self.lines[kwargs.get("seed", self.seed)]
        if isinstance(line, Exception):
            raise line
        message = AIMessage(line) if isinstance(line, str) else line
        metadata = message.response_metadata | {"model_name": "m"}
        message = message.model_copy(update={"usage_metadata": USAGE, "response_metadata": metadata})
        return ChatResult(generations=[ChatGeneration(message=message)])
