package app;

import static org.junit.Assert.assertEquals;

import com.google.gson.JsonObject;
import java.time.Instant;
import java.util.List;
import org.junit.Test;

public class PortfolioTest {
    static JsonObject done(int second, String type, String amount, String more) {
        String text = "{timestamp: '2030-01-01T00:00:0%dZ', type: %s, amount: '%s'%s}";
        return Main.JSON.fromJson(text.formatted(second, type, amount, more), JsonObject.class);
    }

    @Test
    public void aSaleRealisesTheGainOverAverageCost() {
        List<JsonObject> history = List.of(
                done(1, "DEPOSIT", "100.00", ""),
                done(2, "BUY", "30.00", ", symbol: A, quantity: 3"),
                done(3, "SELL", "25.00", ", symbol: A, quantity: 2"));
        Portfolio before = Portfolio.replay(history.subList(0, 1), Instant.MAX);
        assertEquals("100.00", before.cash.toPlainString());
        Portfolio bought = Portfolio.replay(history, Instant.parse("2030-01-01T00:00:02Z"));
        assertEquals("70.00 Position[quantity=3, basis=30.00]", bought.cash + " " + bought.positions.get("A"));
        Portfolio sold = Portfolio.replay(history, Instant.MAX);
        assertEquals("5.00 Position[quantity=1, basis=10.00]", sold.gain + " " + sold.positions.get("A"));
    }

    @Test
    public void aDepositAddsToTheCash() {
        Portfolio portfolio = new Portfolio();
        portfolio.cash = new java.math.BigDecimal("50.00");
        portfolio.apply(done(1, "DEPOSIT", "1.00", ""));
        assertEquals("51.00", portfolio.cash.toPlainString());
    }
}
