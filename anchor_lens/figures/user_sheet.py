"""Drawing on the user's axes. Their figure keeps its size, and any spacing that they chose."""

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.gridspec import GridSpec, SubplotParams
from matplotlib.layout_engine import PlaceHolderLayoutEngine, TightLayoutEngine
from matplotlib.text import Text

from anchor_lens.errors import AnchorLensError
from anchor_lens.figures.crowding import is_cramped, is_in_the_way, spills
from anchor_lens.figures.panels import UserAxes
from anchor_lens.figures.sheet import Sheet
from anchor_lens.figures.sizes import Size


class UserSheet(Sheet):
    def __init__(self, count: int, size: Size, axes: UserAxes) -> None:
        chosen = [axes] if isinstance(axes, Axes) else list(np.ravel(np.asarray(axes, dtype=object)))
        if len(chosen) != count:
            raise AnchorLensError(f"This figure has {count} panels, but {len(chosen)} axes were given.")
        root = chosen[0].get_figure(root=True)
        assert root is not None
        super().__init__(root, chosen, size)
        self._legends_inside = False
        self._spacing: dict[str, float] | None = None
        """How we spaced the figure, to tell that from spacing of the user's own."""
        self._as_left: dict[Text, str] = {}
        # The figure holds its sheets, so that they go when it does.
        sheets: list[UserSheet] = vars(root).setdefault("_anchor_lens_sheets", [])
        self._our_spacings = [own._spacing for own in sheets]
        self._earlier = [own for own in sheets if set(own.axes) <= set(root.axes) - set(chosen)]
        sheets[:] = [*self._earlier, self]

    def fit(self) -> str | None:
        self._refit()
        # These panels' labels may have narrowed those that were drawn before.
        if squeezed := [own for own in self._earlier if own._is_untouched() and own._spills()]:
            for sheet in (*squeezed, self):
                sheet._refit()
        if self._spills():
            # There is no room below, and we may not make any.
            self._legends_inside = True
            self._refit()
        covered = self._legends_inside and any(is_in_the_way(legend, self._renderer()) for legend in self._legends)
        if covered or self._spills() or any(is_cramped(ax, self._renderer()) for ax in self.axes):
            ways = ["Make them larger"]
            ways += ['choose smaller type with width="single"'] * (not self.size.for_paper)
            ways += ['make their figure with layout="constrained"'] * (not self.figure.get_constrained_layout())
            return f"has too little room for its text on these axes. {', or '.join(ways)}."
        return None

    def _refit(self) -> None:
        with matplotlib.rc_context(self.size.rc):
            self._settle(self._letter())
        self._as_left = {artist: artist.get_text() for artist in self._texts}

    def _is_untouched(self) -> bool:
        """Whether the user has kept our texts and legends, so that setting them anew undoes nothing."""
        in_place = all(isinstance(own.axes, Axes) and own.axes.get_legend() is own for own in self._legends)
        return in_place and all(artist.get_text() == text for artist, text in self._as_left.items())

    def _spills(self) -> bool:
        lettered = dict.fromkeys(artist.axes for artist in self._texts if isinstance(artist.axes, Axes))
        return spills([*self.axes, *lettered], self.figure, self._renderer())

    def _arrange(self) -> bool:
        engine, before = self.figure.get_layout_engine(), [ax.bbox.extents for ax in self.axes]
        if engine is not None and not isinstance(engine, PlaceHolderLayoutEngine):
            engine.execute(self.figure)
        elif self._spacing or (self._may_respace() and self._spills()):
            TightLayoutEngine(pad=0.6).execute(self.figure)
            self._spacing = dict(vars(self.figure.subplotpars))
        # A tight layout comes only closer with each pass where there is a colour bar.
        return not np.allclose(before, [ax.bbox.extents for ax in self.axes], atol=1)

    def _may_respace(self) -> bool:
        """Whether all axes are on a grid that is still spaced as matplotlib, or we, left it."""
        for ax in self.figure.axes:
            if (place := ax.get_subplotspec()) is None or not ax.get_in_layout() or ax.figure is not self.figure:
                return False
            grid = place.get_topmost_subplotspec().get_gridspec()
            if isinstance(grid, GridSpec) and grid.locally_modified_subplot_params():
                return False
        return vars(self.figure.subplotpars) in (vars(SubplotParams()), *self._our_spacings)

    def _add_legends(self) -> list[object]:
        last, sizes = self.axes[-1], list[object]()
        keys = self.panel_keys | {last: [*self.panel_keys.get(last, ()), *self.keys]}
        for ax, own in keys.items():
            if own and self._legends_inside:
                self._add_inside(ax, own)
            elif own:
                beside = [other for other in self.axes if abs(other.bbox.y0 - ax.bbox.y0) < 1 and other is not ax]
                sizes.append(self._add_below([*beside, ax] if ax is last else [ax], own))
        return sizes
