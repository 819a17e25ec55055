"""How predictions and calibrators are stored."""

from typing import Any

from uqcompare.calibration import Conformal, Isotonic, Netcal, TemperatureScaling, VarianceScaling
from uqcompare.calibration.conformal import Conformalised
from uqcompare.distributions import Categorical, Mixture, Normal, Quantiles, Recalibrated
from uqcompare.storage.codec import Kind, by_fields


def _named(cls: type, *names: str) -> Kind:
    return Kind(lambda value: {name: getattr(value, name) for name in names}, cls)


def _normal(p: Normal) -> dict[str, Any]:
    return {"mean": p.mean, "aleatoric_variance": p.aleatoric_variance, "epistemic": p.epistemic}


def _categorical(p: Categorical) -> dict[str, Any]:
    return {"probs": p.probs, "classes": p.classes, "member_logits": p.member_logits}


def _build_categorical(probs: Any, classes: Any, member_logits: Any) -> Categorical:
    p = Categorical(probs, classes)
    p.member_logits = member_logits
    return p


PREDICTIONS: dict[type, Kind] = {
    Normal: Kind(_normal, Normal.from_parts),
    Categorical: Kind(_categorical, _build_categorical),
    Mixture: _named(Mixture, "members"),
    Quantiles: _named(Quantiles, "levels", "values"),
    Recalibrated: _named(Recalibrated, "base", "scores"),
    Conformalised: _named(Conformalised, "base", "conformal"),
    **{
        cls: by_fields(cls)
        for cls in (Conformal, Isotonic, Netcal, TemperatureScaling, VarianceScaling)
    },
}
