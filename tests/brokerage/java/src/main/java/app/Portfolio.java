package app;

import com.google.gson.JsonObject;
import java.math.BigDecimal;
import java.math.RoundingMode;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

final class Portfolio {
    static final BigDecimal NONE = new BigDecimal("0.00");

    record Position(long quantity, BigDecimal basis) {}

    BigDecimal cash = NONE, gain = NONE;
    final Map<String, Position> positions = new TreeMap<>();

    static Portfolio replay(List<JsonObject> history, Instant until) {
        Portfolio portfolio = new Portfolio();
        for (JsonObject done : history) {
            if (!Instant.parse(done.get("timestamp").getAsString()).isAfter(until)) portfolio.apply(done.deepCopy());
        }
        return portfolio;
    }

    /** Fills in what follows from the transaction. */
    void apply(JsonObject done) {
        String type = done.get("type").getAsString();
        BigDecimal amount = done.get("amount").getAsBigDecimal();
        cash = type.equals("DEPOSIT") || type.equals("SELL") ? cash.add(amount) : cash.subtract(amount);
        if (cash.signum() < 0) throw new Refusal(422, "insufficient_funds");
        done.addProperty("cash_after", cash.toPlainString());
        if (!done.has("symbol")) return;
        String symbol = done.get("symbol").getAsString();
        long quantity = done.get("quantity").getAsLong();
        Position held = positions.getOrDefault(symbol, new Position(0, NONE));
        if (type.equals("BUY")) {
            positions.put(symbol, new Position(held.quantity + quantity, held.basis.add(amount)));
            return;
        }
        if (quantity > held.quantity) throw new Refusal(422, "insufficient_shares");
        BigDecimal cost = held.basis.multiply(BigDecimal.valueOf(quantity))
                .divide(BigDecimal.valueOf(held.quantity), 2, RoundingMode.HALF_EVEN);
        positions.put(symbol, new Position(held.quantity - quantity, held.basis.subtract(cost)));
        gain = gain.add(amount.subtract(cost));
        done.addProperty("realized_gain", amount.subtract(cost).toPlainString());
    }

    Map<String, Object> shown() {
        var held = positions.entrySet().stream().filter(one -> one.getValue().quantity > 0).map(one -> Map.of(
                "symbol", one.getKey(),
                "quantity", one.getValue().quantity,
                "cost_basis", one.getValue().basis.toPlainString()));
        return Map.of("cash", cash.toPlainString(), "realized_gain", gain.toPlainString(), "positions", held.toList());
    }
}
