"""The estimators, under scikit-learn's own checks and tools."""

import numpy as np
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import noisegrad as ng
from noisegrad.sklearn import QNNClassifier, QNNRegressor


@parametrize_with_checks([QNNClassifier(), QNNRegressor()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_it_trains_the_same_model_as_fit():
    features, labels = load_iris(return_X_y=True)
    estimator = QNNClassifier("bit_flip:0.01", steps=5, random_state=3).fit(features, labels)
    predictor = ng.fit(features, labels, "bit_flip:0.01", steps=5, seed=3, test=0)
    np.testing.assert_array_equal(estimator.predict_proba(features), predictor.predict_proba(features))


def test_a_parallel_grid_search_over_a_pipeline():
    noises = [ng.NoiseModel().add("depolarizing", p) for p in (0.75, 0.01)]
    pipeline = make_pipeline(StandardScaler(), QNNClassifier(steps=80))
    search = GridSearchCV(pipeline, {"qnnclassifier__noise": noises}, cv=2, n_jobs=2)
    assert search.fit(*load_iris(return_X_y=True)).best_index_ == 1
    assert search.best_score_ > 0.85
