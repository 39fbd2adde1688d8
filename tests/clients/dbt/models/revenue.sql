{{ config(materialized='table', indexes=[{'columns': ['name'], 'unique': true}]) }}

select name, sum(amount) as amount
from {{ ref('paid_orders') }} orders
join {{ ref('customers') }} customers on customers.id = orders.customer
group by name
