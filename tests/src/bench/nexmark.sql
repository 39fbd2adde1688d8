-- q0: every bid, as it is
SELECT auction, bidder, price, date_time, extra FROM bid

-- q1: every bid, in another currency
SELECT auction, bidder, 0.908 * price AS price, date_time, extra FROM bid

-- q2: the bids on some auctions
SELECT auction, price FROM bid WHERE auction % 123 = 0

-- q3: who sells in one category, in three states
SELECT p.name, p.city, p.state, a.id
FROM auction a JOIN person p ON p.id = a.seller
WHERE a.category = 10 AND p.state IN ('or', 'id', 'ca')

-- q4: the average winning price by category
SELECT category, trunc(avg(final)) AS price
FROM (SELECT a.category, max(b.price) AS final
      FROM auction a JOIN bid b ON b.auction = a.id AND b.date_time BETWEEN a.date_time AND a.expires
      GROUP BY a.id, a.category) AS won
GROUP BY category

-- q5: the auctions with the most bids, in windows of ten seconds that start every two
WITH counts AS (
    SELECT auction, date_bin('2 s', date_time, 'epoch') - hop * interval '2 s' AS start, count(*) AS bids
    FROM bid, generate_series(0, 4) AS hop
    GROUP BY 1, 2)
SELECT auction, bids
FROM counts JOIN (SELECT start, max(bids) AS most FROM counts GROUP BY start) AS best USING (start)
WHERE bids >= most

-- q6: each seller's average over the last ten sales
SELECT seller, avg(final) OVER (PARTITION BY seller ORDER BY expires, id ROWS 9 PRECEDING) AS price
FROM (SELECT a.id, a.seller, a.expires, max(b.price) AS final
      FROM auction a JOIN bid b ON b.auction = a.id AND b.date_time BETWEEN a.date_time AND a.expires
      GROUP BY a.id, a.seller, a.expires) AS won

-- q7: the highest bids of each ten seconds
SELECT b.auction, b.price, b.bidder, b.date_time, b.extra
FROM bid b
JOIN (SELECT date_bin('10 s', date_time, 'epoch') AS start, max(price) AS price FROM bid GROUP BY 1) AS best
  ON b.price = best.price AND b.date_time BETWEEN best.start AND best.start + interval '10 s'

-- q8: people who open an auction within the ten seconds in which they join
SELECT p.id, p.name, p.start
FROM (SELECT DISTINCT id, name, date_bin('10 s', date_time, 'epoch') AS start FROM person) AS p
JOIN (SELECT DISTINCT seller, date_bin('10 s', date_time, 'epoch') AS start FROM auction) AS a
  ON a.seller = p.id AND a.start = p.start

-- q9: each auction with its winning bid
SELECT id, item_name, description, initial_bid, reserve, opened, expires, seller, category, bidder, price, date_time
FROM (SELECT a.id, a.item_name, a.description, a.initial_bid, a.reserve, a.date_time AS opened, a.expires,
             a.seller, a.category, b.bidder, b.price, b.date_time,
             row_number() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.date_time, b.bidder) AS place
      FROM auction a JOIN bid b ON b.auction = a.id AND b.date_time BETWEEN a.date_time AND a.expires) AS ranked
WHERE place = 1
