"""A sampler from its text, as Python spells it or as its JSON. The text is parsed, and never run."""

import ast
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from robomme_data.core.errors import UsageError, unknown_choice
from robomme_data.core.wording import excerpt
from robomme_data.history.sampler import Sampler
from robomme_data.history.samplers import Anchored, FrameSamp, Keyframes, Recent, Recurrent, SubtaskAnchored
from robomme_data.history.token_drop import TokenDrop

_SAMPLERS: dict[str, Callable[..., Sampler]] = {
    **{
        kind.__name__: kind
        for kind in (Recent, Anchored, FrameSamp, Recurrent, TokenDrop, Keyframes, SubtaskAnchored)
    },
    "FrameSamp.from_tokens": FrameSamp.from_tokens,
}
_EXAMPLES = "Write it as in Python, such as FrameSamp(32) or Recent(seconds=60, fps=2)"


def parse_sampler(text: str) -> Sampler:
    """From `Anchored(Recent(seconds=60, fps=2))`, a bare name for the defaults, or `Sampler.to_json()`."""
    text = text.strip()
    if text.startswith("{"):
        return Sampler.from_json(text)
    try:
        return _sampler(ast.parse(text, mode="eval").body)
    except UsageError:
        raise
    except (SyntaxError, ValueError, TypeError, ArithmeticError, RecursionError, MemoryError) as error:
        cause = error.msg if isinstance(error, SyntaxError) else str(error).replace(".__init__", "")
        raise UsageError(f"{excerpt(text)} is not a sampler: {cause}. {_EXAMPLES}") from None


def _sampler(node: ast.expr) -> Sampler:
    call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
    if (name := ast.unparse(call.func)) not in _SAMPLERS:
        raise unknown_choice("sampler", name, _SAMPLERS)
    settings = {str(each.arg): _value(each.value) for each in call.keywords}
    if len(settings) < len(call.keywords):
        raise ValueError("a setting is given twice")
    return _SAMPLERS[name](*map(_value, call.args), **settings)


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant()):
            return ast.literal_eval(node)
        case ast.BinOp(above, ast.Div(), below) | ast.Call(ast.Name("Fraction"), [above, below], []):
            return Fraction(str(_value(above))) / Fraction(str(_value(below)))
        case ast.Name(name) if name not in _SAMPLERS:
            return name  # a camera's, whose quotes the shell has taken
        case ast.Name() | ast.Call():
            return _sampler(node)
    raise ValueError(f"{ast.unparse(node)} is not a number, a name or a sampler")
