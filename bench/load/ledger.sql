-- The peer for spends: what a team would write for an idempotent debit, in one round trip and one commit.
CREATE TABLE accounts (id integer PRIMARY KEY, balance bigint NOT NULL CHECK (balance >= 0));
CREATE TABLE keys (account integer, id text, amount bigint NOT NULL, PRIMARY KEY (account, id));
CREATE TABLE history (
    sequence bigserial PRIMARY KEY,
    account integer NOT NULL,
    id text NOT NULL,
    amount bigint NOT NULL,
    balance bigint NOT NULL,
    at timestamptz NOT NULL DEFAULT now()
);

CREATE FUNCTION debit(payer integer, spend text, price bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    remaining bigint;
BEGIN
    INSERT INTO keys VALUES (payer, spend, price) ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    UPDATE accounts SET balance = balance - price WHERE id = payer RETURNING balance INTO STRICT remaining;
    INSERT INTO history (account, id, amount, balance) VALUES (payer, spend, -price, remaining);
    RETURN true;
END
$$;
