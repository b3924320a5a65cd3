"""Sliders that redraw a figure in a running notebook."""

from collections.abc import Callable
from html import escape
from typing import Any

from .inputs import Array, require
from .picture import Picture


def explore(draw: Callable[..., Picture], /, **controls: Array) -> Any:
    """Return a widget with a slider for each keyword, which calls `draw` with their values."""
    import ipywidgets  # here, so that every other figure works without Jupyter

    require(controls, "explore needs at least one control, such as page_size=[1, 4, 16].")
    choices, sliders = {}, {}
    for name, given in controls.items():
        values = given.tolist() if hasattr(given, "tolist") else given
        require(hasattr(values, "__len__") and len(values), f"{name} must be a list of values.")
        choices[name] = list(values)
        sliders[name] = ipywidgets.SelectionSlider(
            options=[(str(value), i) for i, value in enumerate(values)],
            index=len(values) // 2,
            description=name,
            style={"description_width": "11em"},
            layout={"width": "32em", "max_width": "100%"},
        )

    def current() -> Picture:
        picture = draw(**{name: choices[name][slider.index] for name, slider in sliders.items()})
        require(
            isinstance(picture, Picture), "The function given to explore must return a Picture."
        )
        return picture

    def redraw(change: object) -> None:
        try:
            view.value = current().img()
        except Exception as error:  # left to ipywidgets, it would go to a log that nobody reads
            view.value = f"<pre>{escape(f'{type(error).__name__}: {error}')}</pre>"

    class Explorer(ipywidgets.VBox):
        def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
            """A static page cannot run the widget, so it gets the first picture."""
            widget = super()._repr_mimebundle_(**options)
            return {**widget, "text/html": first.img(), "text/plain": repr(first)}

    first = current()
    view = ipywidgets.HTML(first.img())
    for slider in sliders.values():
        slider.observe(redraw, "index")
    return Explorer([*sliders.values(), view])
