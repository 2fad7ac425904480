"""The trained chat model that some tests need, and the one cause for which they may be skipped."""

from functools import cache

from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

from grm_rerank import ModelError
from grm_rerank.backends.local.hub import TOKENIZER_FILES, WEIGHTS, folder_of


@cache
def why_unavailable(model):
    """None once it is downloaded. Any fault but a hub that refuses it, or is out of reach, is raised."""
    try:
        folder_of(model, None, [WEIGHTS, *TOKENIZER_FILES])
    except ModelError as error:
        cause = error.__cause__
        is_refused = isinstance(cause, HfHubHTTPError) and cause.response.status_code in (401, 403, 404)
        if not (is_refused or isinstance(cause, LocalEntryNotFoundError)):
            raise
        return f"{model} cannot be downloaded ({type(cause).__name__})"
    return None
