from mixzoo.datasets import load_aeres, load_bfi, load_faithful, load_game, load_penguins


def test_aeres_has_ordered_grades_indexed_by_university():
    grades = load_aeres()
    assert grades.shape == (22, 4)
    assert grades.index.name == "university"
    assert grades.loc["Nîmes"].tolist() == ["C", "B", "C", "C"]
    for dtype in grades.dtypes:
        assert dtype.ordered
        assert list(dtype.categories) == ["C", "B", "A", "A+"]


def test_bfi_retains_missing_values():
    items = load_bfi()
    assert items.shape == (2800, 25)
    assert items.isna().to_numpy().sum() == 508
    assert items.iloc[0, :5].tolist() == [2, 4, 3, 4, 4]
    for dtype in items.dtypes:
        assert dtype.ordered
        assert list(dtype.categories) == [1, 2, 3, 4, 5, 6]


def test_bfi_covariates_are_appended_after_items():
    survey = load_bfi(covariates=True)
    assert list(survey.columns[24:]) == ["O5", "gender", "education", "age"]
    assert survey["education"].count() == 2577
    assert survey["age"].iloc[0] == 16


def test_game_is_parsed_as_ranks():
    rankings, covariates = load_game(covariates=True)
    assert rankings == load_game()
    assert rankings.to_orderings()[0] == ["PlayStation", "Xbox", "PSPortable", "PC", "GameCube", "GameBoy"]
    assert rankings.is_complete.sum() == 91
    assert covariates.shape == (91, 8)
    assert covariates.index.equals(rankings.index)


def test_penguins_has_expected_dtypes_and_missing_counts():
    penguins = load_penguins()
    assert penguins.shape == (344, 8)
    assert penguins["species"].value_counts().to_dict() == {"Adelie": 152, "Gentoo": 124, "Chinstrap": 68}
    assert list(penguins.select_dtypes("category")) == ["species", "island", "sex", "year"]
    assert penguins.isna().sum().tolist() == [0, 0, 2, 2, 2, 2, 11, 0]


def test_faithful_means_match_r():
    eruptions = load_faithful()
    assert eruptions.shape == (272, 2)
    assert eruptions.mean().round(3).to_dict() == {"eruptions": 3.488, "waiting": 70.897}
