{{ config(materialized='incremental', unique_key='id') }}

select * from {{ ref('paid_orders') }}
{% if is_incremental() %}
where id >= (select max(id) from {{ this }})
{% endif %}
