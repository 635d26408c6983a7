"""The data sets that come with mixzoo. Their credits are in data/CREDITS.md."""

from importlib import resources
from typing import Literal, overload

import pandas as pd

from mixzoo.datasets.curves.curves import Curves
from mixzoo.datasets.rankings.rankings import Rankings


def load_aeres() -> pd.DataFrame:
    """Grades that the agency AERES gave to 22 French universities in March 2011 (Jacques 2012).

    Returns
    -------
    DataFrame, shape (22, 4)
        The criteria PT, EP, SS and EFS as ordered categoricals, C < B < A < A+, indexed by university.
    """
    grades = _read_bundled_csv("aeres.csv").set_index("university")
    return grades.astype(pd.CategoricalDtype(["C", "B", "A", "A+"], ordered=True))


def load_bfi(*, covariates: bool = False) -> pd.DataFrame:
    """Answers of 2,800 people to 25 personality items (Revelle, Wilt and Rosenthal 2010; R's psych).

    Parameters
    ----------
    covariates
        Add gender (coded 1 and 2), education (ordered, 1 to 5, with missing values) and age in years.

    Returns
    -------
    DataFrame, shape (2800, 25), or (2800, 28) with covariates
        The items A1 to O5 as ordered categoricals from 1 to 6. 508 answers are missing.
    """
    survey = _read_bundled_csv("bfi.csv")
    items = survey.loc[:, "A1":"O5"].astype(pd.CategoricalDtype([1, 2, 3, 4, 5, 6], ordered=True))
    if not covariates:
        return items
    return items.assign(
        gender=survey["gender"].astype("category"),
        education=survey["education"].astype(pd.CategoricalDtype([1, 2, 3, 4, 5], ordered=True)),
        age=survey["age"],
    )


@overload
def load_game(*, covariates: Literal[False] = False) -> Rankings: ...
@overload
def load_game(*, covariates: Literal[True]) -> tuple[Rankings, pd.DataFrame]: ...
def load_game(*, covariates: bool = False) -> Rankings | tuple[Rankings, pd.DataFrame]:
    """Six gaming platforms ranked by 91 students (Fok, Paap and van Dijk 2012; R's mlogit).

    Parameters
    ----------
    covariates
        Also return a DataFrame, shape (91, 8): own.Xbox to own.PC (0 or 1), age, and hours of gaming a week.
    """
    survey = _read_bundled_csv("game.csv")
    ranks = survey.loc[:, "ch.Xbox":"ch.PC"]
    rankings = Rankings.from_ranks(ranks.rename(columns=lambda name: name.removeprefix("ch.")))
    return (rankings, survey.drop(columns=ranks.columns)) if covariates else rankings


def load_penguins() -> pd.DataFrame:
    """344 penguins of the Palmer Archipelago (Horst, Hill and Gorman 2020; R's palmerpenguins).

    Returns
    -------
    DataFrame, shape (344, 8)
        species, island, sex and year as categoricals, and four body measurements as floats. Two birds
        have no measurements, and 11 no recorded sex.
    """
    return _read_bundled_csv("penguins.csv").astype(dict.fromkeys(["species", "island", "sex", "year"], "category"))


def load_concrete() -> pd.DataFrame:
    """1,030 mixes of concrete (Yeh 1998): seven ingredients in kg/m³, age in days, and last the strength in MPa."""
    return _read_bundled_csv("concrete.csv")


def load_faithful() -> pd.DataFrame:
    """272 eruptions of the Old Faithful geyser (Azzalini and Bowman 1990; R's datasets).

    Returns
    -------
    DataFrame, shape (272, 2)
        The length of each eruption and the waiting time to the next, in minutes, as floats.
    """
    return _read_bundled_csv("faithful.csv").astype(float)


@overload
def load_canadian_weather(*, stations: Literal[False] = False) -> Curves: ...
@overload
def load_canadian_weather(*, stations: Literal[True]) -> tuple[Curves, pd.DataFrame]: ...
def load_canadian_weather(*, stations: bool = False) -> Curves | tuple[Curves, pd.DataFrame]:
    """Mean daily weather at 35 Canadian stations (Ramsay and Silverman 2005; R's fda).

    The channels are temperature (°C) and precipitation (mm), on days 1 to 365.

    Parameters
    ----------
    stations
        Also return a DataFrame, shape (35, 4): province, region, latitude and longitude (negative: west).
        The coordinates of Charlottvl are wrong in the source, and are kept as they are there.
    """
    names = {"id": "station", "temperature_c": "temperature", "precipitation_mm": "precipitation"}
    days = _read_bundled_csv("canadian_weather.csv").rename(columns=names)
    curves = Curves.from_long(days, id="station", time="t", values=["temperature", "precipitation"])
    if not stations:
        return curves
    metadata = _read_bundled_csv("canadian_stations.csv").set_index("id").reindex(curves.index)
    areas = metadata[["province", "region"]].astype("category")
    return curves, areas.assign(latitude=metadata["latitude_n"], longitude=-metadata["longitude_w"])


@overload
def load_growth(*, labels: Literal[False] = False) -> Curves: ...
@overload
def load_growth(*, labels: Literal[True]) -> tuple[Curves, pd.Series]: ...
def load_growth(*, labels: bool = False) -> Curves | tuple[Curves, pd.Series]:
    """Heights (cm) of 93 children at 31 uneven ages from 1 to 18 years (Tuddenham and Snyder 1954; R's fda).

    Parameters
    ----------
    labels
        Also return each child's sex, a categorical Series: 39 M and 54 F.
    """
    visits = _read_bundled_csv("growth.csv").rename(columns={"id": "child", "label": "sex", "height_cm": "height"})
    curves = Curves.from_long(visits, id="child", time="t", values="height")
    return (curves, visits.groupby("child", sort=False)["sex"].first().astype("category")) if labels else curves


def _read_bundled_csv(name: str) -> pd.DataFrame:
    with (resources.files("mixzoo.datasets") / "data" / name).open("rb") as file:
        return pd.read_csv(file)
