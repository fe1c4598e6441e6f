import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi


class Model(tf.Module):
    @tf.function(input_signature=[tf.TensorSpec([None, 4]), tf.TensorSpec([None])])
    def __call__(self, boxes, scores):
        def crops():
            indices = tf.zeros_like(scores, tf.int32)
            return tf.image.crop_and_resize(tf.ones([1, 4, 4, 1]), boxes, indices, (2, 2))

        padded = tf.image.non_max_suppression_padded(boxes, scores, 3)[0]
        kept = tf.image.non_max_suppression(boxes, scores, 3)
        return padded, kept, tf.cond(tf.size(kept) > 0, crops, lambda: tf.zeros([0, 2, 2, 1]))


STOCK = ["CropAndResize", "NonMaxSuppressionV3", "a tiled suppression loop"]


def test_each_form_of_a_model(tmp_path):
    model = Model()
    tf.saved_model.save(model, tmp_path)
    traced = model.__call__.get_concrete_function()
    graph = traced.graph
    loaded = tf.saved_model.load(tmp_path)
    for form in (model.__call__, traced, graph, graph.as_graph_def(), tmp_path, loaded):
        assert sorted(set(roi.stock_ops(form).values())) == STOCK, form
    assert roi.stock_ops(traced)["non_max_suppression/NonMaxSuppressionV3"] == STOCK[1]


def test_a_function_with_a_signature_needs_no_call():
    assert sorted(roi.stock_ops(Model().__call__).values()) == STOCK


def test_a_model_saved_under_enable_has_none(tmp_path):
    with roi.enable():
        tf.saved_model.save(Model(), tmp_path)
    assert roi.stock_ops(str(tmp_path)) == {}
    assert tf.saved_model.load(tmp_path)([[0, 0, 1, 1]] * 2, [0.1, 0.2])[1].numpy().tolist() == [1]


@pytest.mark.parametrize("model", [tf.function(lambda x: x), lambda x: x, tf.Module()])
def test_what_holds_no_graph_is_an_error_and_not_a_clean_bill(model):
    with pytest.raises(ValueError, match="holds no graph"):
        roi.stock_ops(model)
