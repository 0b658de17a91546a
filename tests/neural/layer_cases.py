"""One script with every layer on features, for the tests of other devices and storages."""

# The tests make X, which is 24x48, and Y with 24x4 numbers from 0 to 5.
NETWORK = """
def some(rows, cols) { return sin(reshape(seq(1.0, rows * cols), rows, cols)); }
def loss(P, X, Y) {
    H = reshape(X, 24, 4, 12) + embedding(Y, P["E"]);
    H = dropout(layer_norm(H, P["g"], P["g"]), 0.2, seed=3);
    kept = reshape(as.si64(X > -0.5), 24, 3, 4, 4);
    H = H + attention(H, gelu(H), rms_norm(H), 3, causal=true, mask=kept);
    H = H + attention(H, H, H, 2, mask=some(4, 4));
    H = group_norm(silu(H) + elu(H) + softplus(H) + softmax(H, over=1) + log_softmax(H), 2);
    S = linear(clip(hardswish(H), -0.3, 2), P["W"], P["b"]);
    return cross_entropy(S, Y, over=-1) + mse_loss(sigmoid(H), X)
        + binary_cross_entropy_with_logits(H, X > 0);
}
P = dict("E", some(6, 12), "g", some(12, 1), "W", some(6, 12), "b", some(1, 6));
L, G = valueAndGrad(loss, P, X, Y);
alone = loss(P, X, Y);
R = cbind(rbind(rbind(G["E"], G["W"]), t(G["g"])), rbind(t(G["b"]), fill(L + alone, 7, 1)));
"""
