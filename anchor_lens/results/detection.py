"""The detection table as a reader sees it."""

import pandas as pd


def readable(detection: pd.DataFrame) -> pd.DataFrame:
    """Text cells, with AUCs in points and each interval beside its value."""

    def points(name: str, sign: str = "") -> list[str]:
        rows = (100 * detection[[name, f"{name}_low", f"{name}_high"]]).to_numpy()
        shown = ("" if pd.isna(v) else f"{v:{sign}.1f} [{low:{sign}.1f}, {high:{sign}.1f}]" for v, low, high in rows)
        return [text.replace("-", "−") for text in shown]

    columns = {
        "Model": detection["model"],
        "Dataset": detection["dataset"],
        "Method": detection["method"],
        "AUC": points("auc"),
        "Within relation": points("auc_within_relation"),
        "Less the probe's": points("difference", "+"),
        "Calibration error": detection["calibration_error"].map("{:.3f}".format),
        "Passes": detection["passes"].astype(str),
        "Splits": detection["splits"].astype(str),
    }
    return pd.DataFrame(columns)
