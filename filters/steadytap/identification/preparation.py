"""From two recordings as they were given to a model's structure, and recordings that line up with it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from steadytap.config import FilterConfig
from steadytap.identification import nuisances
from steadytap.identification.bench.alignment import align
from steadytap.identification.bench.cells import Cells
from steadytap.identification.bench.correction import Correction
from steadytap.identification.bench.refinement import Refined, refine
from steadytap.identification.bench.survey import survey
from steadytap.identification.records import Records
from steadytap.identification.regression.problem import Structure
from steadytap.identification.search import FEWEST_ROWS, Search
from steadytap.identification.settings import MAX_WORK, IdentificationError, IdentifySettings, TooLargeError

Stage = Callable[[str], Callable[[], None]]


class Prepared(NamedTuple):
    records: Records
    structure: Structure
    correction: Correction
    mirrored: bool = False
    cells: Cells | None = None
    candidates: tuple[dict[str, Any], ...] = ()


def _scaled(shape: FilterConfig, records: Records) -> FilterConfig:
    return shape if shape.kernel_parameter else shape.model_copy(update={"input_scale": records.x_rms})


def rows_for(records: Records, structure: Structure) -> range:
    rows = structure.rows_in(records)
    if len(rows) < structure.unknowns:
        raise IdentificationError(
            f"too little overlap: x has {len(records.x)} samples and d has {len(records.d)}, which at a delay of "
            f"{structure.delay} leaves {len(rows)} samples for {structure.unknowns} weights"
        )
    if len(rows) * structure.unknowns > MAX_WORK:
        raise TooLargeError(
            f"the job is too large: {len(rows)} samples times {structure.unknowns} weights is above {MAX_WORK:.0e}"
        )
    return rows


def _first_shape(records: Records, settings: IdentifySettings) -> FilterConfig:
    """The model to fit, or to start a search from."""
    if settings.features != "auto":
        return _scaled(settings.shape(), records)
    count = min(len(records.x), len(records.d))
    if count < (needed := FEWEST_ROWS * settings.inputs + 2 * (settings.taps or 0)):
        raise IdentificationError(
            f"features=auto needs at least {needed} samples to compare models on, but x has {len(records.x)} and d has "
            f"{len(records.d)}; record for longer, or give the features and the taps"
        )
    taps = settings.taps or max(min(9, count // (40 * settings.inputs)), 1)
    return _scaled(settings.shape(features="linear", taps=taps, cross_degree=0, kernel_parameter=None), records)


def prepare(recorded: Records, settings: IdentifySettings, stage: Stage) -> Prepared:
    stage("aligning")()
    shape, given = _first_shape(recorded, settings), settings.delay
    rows_for(recorded, Structure(shape, min(len(recorded.d) - len(recorded.x), 0) if given is None else given, 0))
    lags = None if given is None else range(given, given + shape.taps)
    found = align(recorded, settings.carrier_offset, lags, mirror=settings.repair)
    if found.mirrored:
        recorded = replace(recorded, d=recorded.d.conj())
    rows_for(recorded, Structure(shape, found.lag if given is None else given, found.lag))
    correction = survey(recorded, found, settings)
    state = Prepared(correction.apply(recorded), Structure(shape, 0, correction.lag), correction, found.mirrored)
    state = _placed(state, settings)
    if settings.features != "auto":
        settled = _settled(recorded, state, settings, stage("aligning"))
        return _with_dc(settled if settled.records is state.records else _placed(settled, settings), settings)
    if len(rows_for(state.records, state.structure)) >= 100 * shape.taps * shape.inputs and shape.taps <= 64:
        # Under a linear model, distortion would hide a small offset, which would then mislead the search.
        pilot = _scaled(FilterConfig(features="polynomial", taps=shape.taps + 4, inputs=shape.inputs), state.records)
        state = state._replace(structure=replace(state.structure, shape=pilot, delay=state.structure.delay - 2))
    state = _with_dc(_settled(recorded, state, settings, stage("aligning")), settings)
    state = _placed(state._replace(structure=replace(state.structure, shape=shape)), settings)
    search = Search(state.records, settings, state.structure, stage("searching"))
    # What the pilot took for a disturbance may be what it could not model.
    sure = tuple(omission for omission in state.correction.omissions if omission.cause != "disturbed")
    if sure != state.correction.omissions:
        correction = replace(state.correction, omissions=sure)
        state = state._replace(correction=correction, records=correction.apply(recorded))
    state = state._replace(structure=search.run())
    state = _with_dc(_settled(recorded, state, settings, stage("aligning")), settings)
    return state._replace(candidates=tuple(search.tried()))


def _placed(state: Prepared, settings: IdentifySettings) -> Prepared:
    structure = replace(state.structure, shape=_scaled(state.structure.shape, state.records))
    delay = nuisances.place_taps(state.records, structure) if settings.delay is None else settings.delay
    return state._replace(structure=replace(structure, delay=delay))


def _has_samples_to_spare(state: Prepared) -> bool:
    return len(rows_for(state.records, state.structure)) >= 4 * state.structure.unknowns + 32


def _settled(recorded: Records, state: Prepared, settings: IdentifySettings, on_pass: Callable[[], None]) -> Prepared:
    if not _has_samples_to_spare(state):
        return state
    start = Refined(state.correction, state.records, replace(state.structure, dc=settings.dc is not False), None)
    correction, records, structure, cells = refine(recorded, start, settings, on_pass)
    structure = structure if settings.delay is None else replace(structure, delay=settings.delay)
    return state._replace(records=records, structure=structure, correction=correction, cells=cells)


def _with_dc(state: Prepared, settings: IdentifySettings) -> Prepared:
    shown = settings.dc is None and _has_samples_to_spare(state) and nuisances.shows_dc(state.records, state.structure)
    return state._replace(structure=replace(state.structure, dc=shown or bool(settings.dc)))
