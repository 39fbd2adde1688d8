{{ config(materialized='materialized_view', indexes=[{'columns': ['orders']}]) }}

select count(*) as orders from {{ source('raw', 'orders') }}
