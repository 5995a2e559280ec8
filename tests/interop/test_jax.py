"""noisegrad.jax.function against the native model, under each of JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import noisegrad as ng
from noisegrad.jax import function

jax.config.update("jax_enable_x64", True)

CIRCUIT = ng.encoding.angle(3) + ng.ansatz.hardware_efficient(3, 2)
MODEL = ng.Model(CIRCUIT, [ng.Z(0), ng.X(1) @ ng.Z(2)], ng.NoiseModel().add("amplitude_damping", 0.1))
RNG = np.random.default_rng(0)
WEIGHTS, INPUTS = RNG.uniform(-3, 3, (2, *MODEL.weight_shape)), RNG.uniform(0, 3, (4, 3))
f = function(MODEL)


def assert_close(ours, theirs):
    assert np.shape(ours) == np.shape(theirs)
    np.testing.assert_allclose(ours, theirs, atol=1e-12)


@pytest.mark.parametrize("compile_", [lambda g: g, jax.jit])
def test_gradients_for_weights_inputs_and_strengths(compile_):
    gradient = compile_(jax.grad(lambda *arguments: (f(*arguments) ** 2).sum(), (0, 1, 2)))
    for weights, strengths in zip(WEIGHTS, (MODEL.strengths, 3 * MODEL.strengths)):
        outputs, pull = MODEL.vjp(weights, INPUTS, strengths)
        for pair in zip(
            gradient(weights, INPUTS, strengths), (*pull(2 * outputs), pull.strengths(2 * outputs))
        ):
            assert_close(*pair)


def test_vmap_over_anything_and_nested():
    expected = MODEL.lockstep(WEIGHTS, INPUTS)
    assert_close(jax.vmap(f, (None, 1))(WEIGHTS[0], INPUTS.T), expected[0])
    assert_close(jax.jit(jax.vmap(jax.vmap(f, (None, 0)), (0, None)))(WEIGHTS, INPUTS), expected)
    assert_close(f(WEIGHTS[0], INPUTS.reshape(2, 2, 3)), expected[0].reshape(2, 2, 2))


def test_jacobians_and_gradients_through_vmap():
    jacobian = MODEL.jacobian(WEIGHTS[0], INPUTS)[0]
    each = jax.vmap(jax.grad(lambda w, x: f(w, x)[1]), (None, 0))
    total = jax.grad(lambda w: jax.vmap(f, (None, 0))(w, INPUTS).sum())
    assert_close(jax.jit(jax.jacobian(f))(WEIGHTS[0], INPUTS), jacobian)
    assert_close(jax.jit(each)(WEIGHTS[0], INPUTS), jacobian[:, 1])
    assert_close(jax.jit(total)(WEIGHTS[0]), jacobian.sum((0, 1)))


def test_vmap_over_strengths_and_checkpointing():
    strengths = np.outer([1, 2], MODEL.strengths)
    gradient = jax.grad(jax.checkpoint(lambda s: jax.vmap(f, (None, None, 0))(WEIGHTS[0], INPUTS, s).sum()))
    outputs, pull = MODEL.lockstep_vjp(WEIGHTS[[0, 0]], INPUTS, strengths)
    assert_close(jax.jit(gradient)(strengths), pull.strengths(np.ones_like(outputs)))


def test_scan_reverses_through_many_calls():
    def total(weights):
        return jax.lax.scan(lambda carry, x: (carry + f(weights, x).sum(), None), 0.0, INPUTS)[0]

    assert_close(jax.jit(jax.grad(total))(WEIGHTS[0]), MODEL.jacobian(WEIGHTS[0], INPUTS)[0].sum((0, 1)))


def test_float32_with_one_bare_observable_and_no_inputs():
    model = ng.Model(ng.ansatz.hardware_efficient(3, 2), ng.Z(1))
    weights = WEIGHTS[0].reshape(model.weight_shape)
    with jax.enable_x64(False):
        results = jax.jit(jax.value_and_grad(function(model)))(jnp.asarray(weights))
    for ours, theirs in zip(results, model.value_and_grad(weights)):
        assert ours.dtype == jnp.float32
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_bad_input_and_third_derivatives_are_refused():
    with pytest.raises(ng.NoisegradError, match=r"shape \(\.\.\., 3\)"):
        jax.jit(f)(WEIGHTS[0], INPUTS.T)
    with pytest.raises(ng.NoisegradError, match="gamma is 2"):
        f(WEIGHTS[0], INPUTS, 20 * MODEL.strengths)
    for outer in (jax.jacfwd, jax.jacrev):
        with pytest.raises(ng.NoisegradError, match="this is a third"):
            jax.jit(outer(jax.hessian(lambda x: f(WEIGHTS[0], x).sum())))(INPUTS[0])


def closed_form(weights, inputs, strengths):
    return (1 - 4 / 3 * strengths[0]) * jnp.cos(weights[0] * inputs[..., 0] + weights[1])


SMALL = ng.Circuit(1)
(A, B), (X,) = SMALL.weights(2), SMALL.inputs(1)
SMALL.ry(A * X + B, 0).depolarizing(0.2, 0)
POINT = np.array([0.4, 1.1]), np.array([[0.5], [-2.0]]), np.array([0.1])


@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize("inner", [jax.jacfwd, jax.jacrev])
def test_second_derivatives_in_each_order(outer, inner):
    def derivatives(g):
        return jax.jit(outer(inner(lambda point: (g(*point) ** 3).sum())))(POINT)

    jax.tree.map(assert_close, derivatives(function(ng.Model(SMALL, ng.Z(0)))), derivatives(closed_form))


def test_a_hessian_and_forward_mode_under_vmap():
    assert_close(
        jax.jit(jax.vmap(jax.hessian(f), (None, 0)))(WEIGHTS[0], INPUTS), MODEL.hessian(WEIGHTS[0], INPUTS)
    )
    each = jax.jit(jax.vmap(jax.jacfwd(f, 1), (None, 0)))
    assert_close(each(WEIGHTS[0], INPUTS), MODEL.jacobian(WEIGHTS[0], INPUTS)[1])


def test_gradients_through_shard_map():
    mesh, spec = jax.make_mesh((jax.device_count(),), ("data",)), jax.sharding.PartitionSpec
    sharded = jax.shard_map(f, mesh=mesh, in_specs=(spec(), spec("data")), out_specs=spec("data"))
    outputs, pull = MODEL.vjp(WEIGHTS[0], INPUTS)
    with jax.set_mesh(mesh):
        inputs = jax.device_put(INPUTS, spec("data"))
        gradients = jax.jit(jax.grad(lambda *point: (sharded(*point) ** 2).sum(), (0, 1)))(WEIGHTS[0], inputs)
    jax.tree.map(assert_close, gradients, pull(2 * outputs))


def test_the_public_callback_that_other_platforms_get():
    from noisegrad.interop.bridges import jax as bridge

    def lower_with(callback):
        bridge.mlir.register_lowering(bridge._OPERATION, bridge._lowering(callback), platform="cpu")

    lower_with(bridge._by_copy)
    try:
        test_gradients_through_shard_map()
        test_a_sampled_model_draws_fresh_shots_in_each_call()
    finally:
        lower_with(bridge._in_place)


def test_a_sampled_model_draws_fresh_shots_in_each_call():
    sampled = function(ng.Sampled(ng.Model(SMALL, ng.Z(0)), 10**8))
    gradient = jax.jit(jax.grad(lambda *point: sampled(*point).sum(), (0, 1)))
    for ours, theirs in zip(
        gradient(*POINT), jax.grad(lambda *point: closed_form(*point).sum(), (0, 1))(*POINT)
    ):
        np.testing.assert_allclose(ours, theirs, atol=0.02)
    assert not np.array_equal(gradient(*POINT)[0], gradient(*POINT)[0])

    @jax.jit
    def repeats(*point):
        looped = jax.lax.scan(lambda *_: (None, sampled(*point)), None, length=2)[1]
        return jnp.vstack([sampled(*point), sampled(*point), looped])

    assert len(np.unique(np.vstack([repeats(*POINT), repeats(*POINT)]), axis=0)) == 8
    with pytest.raises(ng.NoisegradError, match="values and gradients only"):
        jax.jit(jax.jacfwd(sampled))(*POINT)


def test_an_approximate_method_gives_gradients():
    rough = function(ng.Model(SMALL, ng.Z(0), method="pauli:1e-6"))
    jax.tree.map(assert_close, *(jax.jacrev(g, (0, 1, 2))(*POINT) for g in (rough, closed_form)))
    with pytest.raises(ng.NoisegradError, match=r"pauli.* gives values and gradients only"):
        jax.jacfwd(rough)(*POINT)


def test_a_tree_of_weights_is_refused():
    with pytest.raises(ng.NoisegradError, match="one array of numbers, not this dict"):
        f({"weights": WEIGHTS[0]}, INPUTS)
