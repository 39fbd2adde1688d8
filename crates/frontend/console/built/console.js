var k=class extends Error{constructor(t){super(t.message);this.report=t}report},F=class extends Error{constructor(){super("The server is unreachable.")}},at={application_name:"freshet console monitor",
default_transaction_read_only:"on",search_path:"pg_catalog",statement_timeout:"15s"},dn=2e4,lt=at.application_name;function mn({user:n,password:e}){let t=new TextEncoder().encode(`${n}:${e}`);return`B\
asic ${btoa(Array.from(t,r=>String.fromCharCode(r)).join(""))}`}var Ee=class{constructor(e){this.login=e}login;onReachable=()=>{};onRefused=()=>{};async stream(e,t,r){let o=(await this.post(e,t)).body?.
pipeThrough(new TextDecoderStream).getReader(),[i,c]=[""];try{for(;;){let a=await o?.read().catch(()=>{});if(a?.value===void 0)throw this.lost(t);let d=a.value.split(`
`);d[0]=i+(d[0]??""),i=d.pop()??"";for(let m of d){t.throwIfAborted();let u=JSON.parse(m);if(c??=u.error,u.done&&c)throw new k(c);if(u.done){await o?.read().catch(()=>{});return}r(u)}}}finally{o?.cancel().
catch(()=>{})}}async read(e,t,r){let s=[],o=[],i=AbortSignal.any([t,AbortSignal.timeout(dn)]);return await this.stream({sql:e,params:r,settings:at},i,({columns:c,row:a})=>{c&&s.push([]),c&&(o=c.map(d=>d.
name)),a&&s.at(-1)?.push(Object.fromEntries(o.map((d,m)=>[d,a[m]??void 0])))}),s}async post(e,t){let r={application_name:"freshet console",...e.settings},s=await fetch("v1/sql",{method:"POST",headers:{
accept:"application/x-ndjson",authorization:mn(this.login),"content-type":"application/json"},body:JSON.stringify({...e,settings:r,database:this.login.database}),credentials:"omit",signal:t}).catch(()=>{});
if(s?.ok)return this.onReachable(!0),s;let o=await s?.json().catch(()=>{});if(!o?.error?.code)throw this.lost(t);this.onReachable(!0);let i=new k(o.error);throw(s?.status===401||i.report.code==="3D000")&&
this.onRefused(i),i}lost(e){let t=e.reason;return e.aborted&&!(t instanceof DOMException&&t.name==="TimeoutError")?t:(this.onReachable(!1),new F)}};function ct(n,e,t){e==="style"?n.style.cssText=t:n.setAttribute(e,t)}function qe(n){return n.filter(e=>e!==!1&&e!==null&&e!==void 0)}function dt(n,e,t){for(let[r,s]of Object.entries(e))typeof s=="func\
tion"?n.addEventListener(r.slice(2),s):r.startsWith("aria-")&&s!==void 0?n.setAttribute(r,String(s)):s===!0?n.setAttribute(r,""):s!==void 0&&s!==!1&&ct(n,r,String(s));return n.append(...qe(t)),n}function l(n,e={},...t){
return dt(document.createElement(n),e,t)}function I(n,e={},...t){return dt(document.createElementNS("http://www.w3.org/2000/svg",n),e,t)}function y(n,...e){n.replaceChildren(...qe(e))}function S(n,...e){
let t=qe(e).map(s=>typeof s=="string"?new Text(s):s),r=[...n.childNodes];t.forEach((s,o)=>{let i=r[o];i?!i.isEqualNode(s)&&!un(i,s)&&i.replaceWith(s):n.append(s)});for(let s of r.slice(t.length))s.remove()}
function un(n,e){if(!(n instanceof HTMLElement||n instanceof SVGElement)||!(e instanceof Element)||n.tagName!==e.tagName||n.getAttribute("data-key")!==e.getAttribute("data-key"))return!1;for(let r of n.
getAttributeNames())e.hasAttribute(r)||n.removeAttribute(r);for(let{name:r,value:s}of e.attributes)n.getAttribute(r)!==s&&ct(n,r,s);return S(n,...e.childNodes),!0}function z(n){let e=!1;return()=>{e||
(e=!0,requestAnimationFrame(()=>{e=!1,n()}))}}function R(n,e){return l("span",{class:`badge ${n}`},e)}function C(n,e,t){return l("button",{type:"button",class:t,onclick:e},n)}function E(...n){return l("p",{class:"note"},...n)}function N(n,...e){return l(
"section",{"aria-label":n},l("h2",{},n),...e)}function re(n){let e=([t,r])=>!!r&&l("div",{},l("dt",{},t),l("dd",{},r));return l("dl",{class:"facts"},...n.map(e))}function _(n,e,t){if(n.length===0)return E(
e);let r=t.map(([i,,c])=>l("th",{scope:"col",class:c},i)),s=i=>l("tr",{},...t.map(([,c,a])=>l("td",{class:a},c(i)))),o=l("tbody",{},...n.map(s));return l("div",{class:"table",tabindex:0},l("table",{},
l("thead",{},l("tr",{},...r)),o))}function L(n,...e){let t=n instanceof k?n.report:void 0,r=(s,o)=>o&&l("p",{},l("b",{},`${s}: `),o);return l("div",{class:"error",role:"alert"},l("p",{},l("strong",{},
n instanceof Error?n.message:String(n))," ",t&&l("code",{},t.code)),r("Detail",t?.detail),r("Hint",t?.hint),r("Context",t?.context),...e)}function B(n,...e){let t=l("dialog",{"aria-label":n,onclose:()=>t.
remove()});return t.append(l("header",{},l("h2",{},n),C("Close",()=>t.close())),l("div",{},...e)),document.body.append(t),t.showModal(),t}function K(n,e){try{return window[n].getItem(`freshet.${e}`)??void 0}catch{return}}function V(n,e,t){try{window[n].setItem(`freshet.${e}`,t)}catch(r){console.warn(`The browser did not keep "${e}"`,r)}}function mt(){return{user:K("sessionStorage","user")??"freshet",password:"",database:K("sessionStorage","database")??"freshet"}}async function We(n){let e=new Ee(n),t=`SELECT datname FROM pg_catalog.p\
g_database
    WHERE datallowconn AND (NOT datistemplate OR datname = current_database()) AND has_database_privilege(oid, 'CONNECT') ORDER BY 1`,[r=[]]=await e.read(t,new AbortController().signal);return V("sess\
ionStorage","user",n.user),V("sessionStorage","database",n.database),{client:e,databases:r.map(({datname:s=""})=>s)}}function ut(n){return n instanceof k&&n.report.code==="28P01"}function Ue(n,e,t){let r=l(
"input",{value:n.user,required:!0,autocomplete:"username",autocapitalize:"off"}),s=l("input",{type:"password",autocomplete:"current-password"}),o=l("input",{value:n.database,required:!0,autocapitalize:"\
off"}),i=l("div",{class:"remarks"},e!==void 0&&L(e)),a=l("form",{onsubmit:d=>{d.preventDefault(),We({user:r.value,password:s.value,database:o.value}).then(t,m=>y(i,L(m)))}},l("h1",{class:"brand"},l("i\
mg",{src:"icon.svg",alt:""}),"Freshet"),l("label",{},"Role",r),l("label",{},"Password",s),l("label",{},"Database",o),i,l("button",{class:"primary"},"Log in"));document.title="Log in \xB7 Freshet",y(document.
body,l("main",{class:"login"},a)),s.focus()}function se(n,e){return new Promise(t=>{let r=()=>{clearTimeout(s),e.removeEventListener("abort",r),t()},s=setTimeout(r,e.aborted?0:n);e.addEventListener("abort",r)})}function ze(n,e){return Math.min(
Math.max(e,3*(performance.now()-n)),10*e)}function G(n,e,t,r){(async()=>{for(;!e.aborted;){let s=performance.now();await t().catch(o=>{!e.aborted&&!(o instanceof F)&&r(o)}),await se(ze(s,n),e)}})()}async function Ke(n,e){
for(let t=1e3;!n.aborted;t=Math.min(2*t,3e4))try{await e();return}catch{await se(t,n)}}var j=class{constructor(e){this.parent=e}parent;controller=new AbortController;begin(){return this.stop(),this.controller=
new AbortController,AbortSignal.any([this.parent,this.controller.signal])}stop(){this.controller.abort()}};var hn=2e3,pn=30*6e4,fn=`
  SELECT * FROM freshet_catalog.health;
  SELECT * FROM freshet_catalog.commit_latencies ORDER BY up_to_seconds;
  SELECT coalesce(extract(epoch FROM max(lag)), 0) AS lag, coalesce(sum(memory_bytes), 0) AS memory FROM freshet_catalog.dataflows;
  SELECT max(lag_seconds) AS lag FROM freshet_catalog.sources`;function ht(n,e){let t=Number(n)-Number(e);return t>=0?t:NaN}function gn(n,e=[]){let t=n.map((i,c)=>ht(i.commits,e[c]?.commits)),r=t.reduce(
(i,c)=>i+c,0),s=0,o=t.findIndex(i=>(s+=i)>=.99*r);return r>0?Number(n[Math.min(o,n.length-2)]?.up_to_seconds):NaN}var Se=class{samples=[];failure;onChange=()=>{};previous;constructor(e,t){let r=o=>{this.
failure=o,this.onChange()};G(hn,t,async()=>{this.add(await e.read(fn,t)),r()},r)}add(e){let[[t={}]=[],r=[],[s]=[],[o]=[]]=e,[i,c]=[Date.now(),this.previous],a=m=>ht(t[m],c?.health[m]),d=(i-(c?.at??NaN))/
1e3;this.samples=this.samples.filter(m=>m.at>i-pn),this.samples.push({at:i,commitRate:a("commits")/d,conflictRate:a("conflicts")/d,meanLatency:a("commit_seconds")/a("commits"),slowLatency:gn(r,c?.latencies),
viewLag:Number(s?.lag),sourceLag:Number(o?.lag),memory:Number(t.memory_bytes),viewMemory:Number(s?.memory),diskUsed:Number(t.disk_used_bytes),diskFree:Number(t.disk_free_bytes),acceptsWrites:t.storage_up===
"t"}),this.previous={at:i,health:t,latencies:r}}};var bn=new Intl.NumberFormat("en"),vn=new Intl.NumberFormat("en",{notation:"compact",maximumSignificantDigits:3}),xe=new Intl.NumberFormat("en",{maximumSignificantDigits:3}),T=n=>bn.format(n),oe=n=>vn.
format(n);function J(n,e){return`${T(n)} ${n===1?e:ue(e)}`}function ue(n){return n.endsWith("x")?`${n}es`:`${n.replace(/y$/,"ie")}s`}function Z(n){return n.charAt(0).toUpperCase()+n.slice(1)}function A(n){
let e=["B","kB","MB","GB","TB"],t=Math.min(Math.floor(Math.log10(Math.max(n,1))/3),e.length-1);return`${xe.format(n/1e3**t)} ${e[t]??""}`}function O(n){return n<1?`${xe.format(Math.round(Math.max(n,0)*
1e5)/100)} ms`:n<120?`${xe.format(n)} s`:n<7200?`${T(Math.round(n/60))} min`:`${xe.format(n/3600)} h`}function Te(n){return`${Math.floor(n*100)}%`}function pt(n){return new Date(n).toLocaleTimeString(
"en-GB")}function x(n,e){let t=new Map;for(let r of n){let s=e(r);t.get(s)?.push(r)||t.set(s,[r])}return t}function Y(n,e){let t=new Set(n);for(let r of t)for(let s of e(r))t.add(s);return t}function ft(n,e){let t=x(
e.flatMap(([o,i])=>[[o,i],[i,o]]),([o])=>o),r=new Map;for(let o of n)if(!r.has(o))for(let i of Y([o],c=>t.get(c)?.map(([,a])=>a)??[]))r.set(i,o);let s=x(e,([o])=>r.get(o));return[...x(n,o=>r.get(o))].
map(([o,i])=>({ids:i,edges:s.get(o)??[]}))}function yn(n,e){let[t,r]=[x(e,([c])=>c),x(e,([,c])=>c)],s=new Map,o=c=>r.get(c)?.map(([a])=>a)??[],i=new Map(n.map(c=>[c,o(c).length]));for(let c of[...n.filter(
a=>!r.has(a)),...n]){let a=[c];for(let d of a)if(!s.has(d)){s.set(d,o(d).reduce((m,u)=>Math.max(m,(s.get(u)??-1)+1),0));for(let[,m]of t.get(d)??[])i.set(m,(i.get(m)??0)-1),i.get(m)===0&&a.push(m)}}for(let c of n.
filter(a=>!r.has(a)&&t.has(a)))s.set(c,Math.min(...(t.get(c)??[]).map(([,a])=>s.get(a)??1))-1);return s}function Ve(n,e,t){let r=o=>o[e].reduce((i,c)=>i+c.offset,0)/o[e].length;if(t){let o=new Map(n.map(
i=>[i,i[e].length>0?r(i):i.offset]));n.sort((i,c)=>(o.get(i)??0)-(o.get(c)??0))}let s=0;for(let o of n){let i=o[e].reduce((a,d)=>Math.min(a,d.offset),1/0),c=t?0:Number.isFinite(i)?i:o.offset;o.offset=
Math.max(c,s-(1-o.breadth)/2),s=o.offset+(1+o.breadth)/2}}function gt(n,e){let t=(a,d)=>({layer:a,breadth:d,offset:0,before:[],after:[]}),r=yn(n,e),s=new Map(n.map(a=>[a,t(r.get(a)??0,1)])),o=e.map(a=>{
let[d,m]=a.map(p=>s.get(p));if(!d||!m)return[];let u=m.layer-d.layer-1,h=Array.from({length:u>12?0:u},(p,w)=>t(d.layer+w+1,.25)),g=[d,...h,m];return g.reduce((p,w)=>(p.after.push(w),w.before.push(p),w)),
g}),c=[...x(new Set([...s.values(),...o.flat()]),a=>a.layer)].sort(([a],[d])=>a-d).map(([,a])=>a);for(let a of[!0,!1]){for(let d of c)Ve(d,"before",a);for(let d of c.toReversed())Ve(d,"after",a);if(a)
for(let d of c)Ve(d,"before",a)}return{places:s,routes:o}}var wn=2e3,En=5,Sn=new Intl.Collator("en",{numeric:!0}),xn=`
  SELECT id, schema, name, quote_ident(schema) || '.' || quote_ident(name) AS sql_name, type, owner, cluster
  FROM freshet_catalog.objects;
  SELECT id, depends_on FROM freshet_catalog.dependencies;
  SELECT id, unnest(objects) AS name, hydrated, progress, extract(epoch FROM lag) AS lag, memory_bytes, disk_bytes, error
  FROM freshet_catalog.dataflows;
  SELECT schema, name, status, error, lag_seconds AS lag FROM freshet_catalog.sources
  UNION ALL SELECT schema, name, status, error, NULL FROM freshet_catalog.source_tables
  UNION ALL SELECT schema, name, status, error, NULL FROM freshet_catalog.sinks;
  SELECT schema, name, min(message) AS message FROM freshet_catalog.view_errors GROUP BY schema, name;
  SELECT name, status, error FROM freshet_catalog.clusters`;function Ce(n){return n==="running"?"good":["failed","disconnected"].includes(n)?"bad":["stalled","degraded","paused","unresponsive"].includes(
n)?"warn":"busy"}function ee({health:n}){return n.tone==="bad"||n.tone==="warn"}function H({id:n},e=""){return`#/objects/${n}${e&&`/${e}`}`}function bt(n){return n>=En?{tone:"warn",label:`${O(n)} behi\
nd`}:void 0}function Tn({status:n="",error:e,lag:t}){return(n==="running"?bt(Number(t)):void 0)??{tone:Ce(n),label:n,error:e}}function Cn(n,e,t){let{status:r="running",error:s}=e??{};return r!=="runni\
ng"?{tone:Ce(r),label:`cluster ${r}`,error:s}:n?.error?{tone:"bad",label:"suspended",error:n.error}:t?{tone:"bad",label:"failing",error:t}:n?n.isBuilt?bt(n.lag)??{tone:"good",label:"current"}:{tone:"b\
usy",label:`building ${Te(n.progress)}`}:{tone:"plain",label:""}}function Rn(n){return{isBuilt:n.hydrated==="t",progress:Number(n.progress),lag:Number(n.lag),memory:Number(n.memory_bytes),disk:Number(
n.disk_bytes),error:n.error}}function Ln({objects:n,edges:e}){let t=x(e,([s])=>s),r=[...n.values()].filter(({cluster:s,type:o})=>!s&&o!=="sink");for(let{id:s,health:o}of r.filter(i=>i.health.label!=="\
degraded"))if(!(o.tone==="good"||o.tone==="plain"))for(let i of Y([s],c=>t.get(c)?.map(([,a])=>a)??[])){let c=n.get(i);c?.health.label==="current"&&(c.health={...o,label:`source ${o.label}`})}}async function An(n,e){
let[t=[],r=[],s=[],o=[],i=[],c=[]]=await n.read(xn,e),a=({schema:f,name:v})=>JSON.stringify([f,v]),d=x(t,({id:f})=>f),m=x(s,({id:f,name:v})=>a({schema:d.get(f)?.[0]?.schema,name:v})),[u,h]=[x(o,a),x(i,
a)],g=new Map,p=({schema:f="",name:v=""})=>`${f} ${v}`;for(let f of t.sort((v,M)=>Sn.compare(p(v),p(M)))){let{schema:v="",name:M="",sql_name:$="",type:X="",owner:U="",cluster:je}=f,[ot]=je===void 0?[]:
(m.get(a(f))??[]).map(Rn),[it]=u.get(a(f))??[],[an]=h.get(a(f))??[],ln=it?Tn(it):Cn(ot,c.find(cn=>cn.name===je),an?.message);g.set(Number(f.id),{id:Number(f.id),schema:v,name:M,sqlName:$,type:X,owner:U,
cluster:je,dataflow:ot,health:ln})}let w=r.map(({id:f,depends_on:v})=>[Number(v),Number(f)]),b={objects:g,edges:w};return Ln(b),b}function Re(n,e,t,r){G(wn,e,async()=>t(await An(n,e)),r)}var Mn=[["space",/\s+/y],["comment",/--.*/y],["string",/e'(?:[^'\\]+|\\[^]?|'')*'?|'[^']*(?:''[^']*)*'?/iy],["string",/(\$(?:[\p{L}_][\p{L}\d_]*)?\$)[^]*?(?:\1|$)/uy],["quoted",/"[^"]*(?:""[^"]*)*"?/y],
["number",/(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?/iy],["word",/[\p{L}_][\p{L}\p{M}\d_$]*/uy],["symbol",/[^]/uy]];function Nn(n,e){let t=/\/\*|\*\//g;t.lastIndex=e;for(let r=0,s;(s=t.exec(n))&&(r+=s[0]==="/\
*"?1:-1,r!==0););return{kind:"comment",text:n.slice(e,t.lastIndex||void 0),start:e}}function vt(n,e){if(n.startsWith("/*",e))return Nn(n,e);for(let[t,r]of Mn){r.lastIndex=e;let s=r.exec(n);if(s)return{
kind:t,text:s[0],start:e}}}function ie({start:n,text:e}){return n+e.length}function he(n){let e=[];for(let t=vt(n,0);t;t=vt(n,ie(t)))e.push(t);return e}function pe(n){return he(n).filter(({kind:e})=>e!==
"space"&&e!=="comment")}function D(n){return n?.kind==="quoted"?n.text.slice(1,-1).replaceAll('""','"'):(n?.kind==="word"?n.text.toLowerCase():n?.text)??""}function Ge(n){let e=0;return n.filter(({text:t})=>{
(t==="("||t==="[")&&(e+=1);let r=e<=0;return(t===")"||t==="]")&&(e-=1),r})}function Ye(n,e){let t=new Set(Ge(n).filter(({text:s})=>s===e)),r=[[]];for(let s of n)t.has(s)?r.push([]):r.at(-1)?.push(s);return r.
filter(s=>s.length>0)}function fe({text:n,start:e}){return Ye(pe(n),";").flatMap(t=>{let[r,s]=[t[0],t.at(-1)];return r&&s?[{text:n.slice(r.start,ie(s)),start:e+r.start,firstWord:D(r)}]:[]})}var Le=new Set(`add all alter analyze and any array as asc begin between by cascade case cast check cluster column commit conflict
  connection constraint copy create cross database default delete desc distinct do drop else end envelope except exists
  explain false fetch filter for foreign format from full function generator grant group having if ilike in index inner
  insert intersect interval into is join key lateral left like limit load materialized mutually not nothing null nulls
  offset on or order outer over partition primary recursive references replace returning revoke right role rollback
  schema secret select set show sink source subscribe table then to true truncate union unique update using values view
  when where window with`.split(/\s+/)),On=5e4;function kn(n){return n.kind==="word"?Le.has(D(n))?"keyword":void 0:["comment","string","number"].includes(n.kind)?n.kind:void 0}function q(n,e){let t=new DocumentFragment;
if(n.length>On)return t.append(n),t;let r=he(n),s=e===void 0?[]:r.filter(({kind:i})=>i!=="space"),o=s.find(i=>ie(i)>(e??0))??s.at(-1);for(let i of r){let c=kn(i),a=c?l("span",{class:`sql-${c}`},i.text):
i.text;t.append(i===o?l("mark",{},a):a)}return t}var _n=2e3;function Q(n,e){let t=l("div",{class:"sections"},E("Loading\u2026"));return G(_n,n,async()=>S(t,...await e()),r=>S(t,L(r))),t}var W={left:60,right:10,top:8,bottom:22};function $n(n,e){if(n===e)return[0,1];let t=(e-n)/3,r=10**Math.floor(Math.log10(t)),s=([1,2,5].find(c=>c*r>=t)??10)*r,o=Math.floor(n/s),i=Math.max(Math.ceil(e/
s),o+1);return Array.from({length:i-o+1},(c,a)=>(o+a)*s)}function Dn(n,e,t){let r=[],s=!1;for(let[o,i]of n){let[c,a]=[Math.round(e(o)),r.at(-1)];Number.isFinite(i)&&s&&a?.x===c?[a.low,a.high]=[Math.min(
a.low,i),Math.max(a.high,i)]:Number.isFinite(i)&&r.push({x:c,low:i,high:i,follows:s}),s=Number.isFinite(i)}return r.map(o=>`${o.follows?"L":"M"}${o.x} ${t(o.low).toFixed(1)}V${t(o.high).toFixed(1)}`).
join("")}var ae=class{legend=l("div",{class:"legend"});canvas=I("svg",{role:"img"});element=l("div",{class:"line-chart"},this.legend,l("div",{},this.canvas));series=[];labels={x:String,y:String};range=[
0,1];pointer;redraw=z(()=>this.draw());constructor(){new ResizeObserver(this.redraw).observe(this.element);let e=t=>{this.pointer=t,this.redraw()};this.canvas.addEventListener("pointermove",t=>e(t.clientX-
this.canvas.getBoundingClientRect().left)),this.canvas.addEventListener("pointerleave",()=>e())}update(e,t,r){[this.series,this.range,this.labels]=[e,t,r],this.redraw()}draw(){let{width:e,height:t}=this.
canvas.getBoundingClientRect();if(e===0)return;let r=this.series.flatMap(b=>b.points.map(([,f])=>f).filter(Number.isFinite)),s=$n(r.reduce((b,f)=>Math.min(b,f),0),r.reduce((b,f)=>Math.max(b,f),0)),[o=0,
i=1]=[s[0],s.at(-1)],[c,a]=this.range,[d,m]=[e-W.right,t-W.bottom],u=b=>W.left+(b-c)/(a-c||1)*(d-W.left),h=b=>m-(b-o)/(i-o)*(m-W.top),g=this.series.map(({points:b})=>b.find(([f])=>u(f)>=(this.pointer??
1/0))??b.at(-1)),p=this.pointer===void 0?void 0:g[0]?.[0];S(this.canvas,...s.flatMap(b=>[I("path",{class:"rule",d:`M${W.left} ${h(b)}H${d}`}),I("text",{x:W.left-8,y:h(b)+4,"text-anchor":"end"},this.labels.
y(b))]),I("text",{x:W.left,y:t-4},this.labels.x(c)),I("text",{x:d,y:t-4,"text-anchor":"end"},this.labels.x(a)),...this.series.map(({points:b},f)=>I("path",{class:`line series-${f}`,d:Dn(b,u,h)})),p!==
void 0&&I("path",{class:"marker",d:`M${u(p)} ${W.top}V${m}`}));let w=this.series.map(({name:b},f)=>{let v=g[f]?.[1]??NaN;return l("span",{class:`series-${f}`},`${b} `,l("b",{},Number.isFinite(v)?this.
labels.y(v):"\u2013"))});this.canvas.setAttribute("aria-label",w.map(b=>b.textContent).join(", ")),S(this.legend,...w,p!==void 0&&l("small",{},`at ${this.labels.x(p)}`))}};var In=[["Commits a second",oe,[["Commits","commitRate"],["Conflicts","conflictRate"]]],["Commit latency",O,[["Mean","meanLatency"],["99% within","slowLatency"]]],["Greatest lag",O,[["Views","viewLag"],
["Sources","sourceLag"]]],["Memory",A,[["Server","memory"],["State of views","viewMemory"]]],["Disk used",A,[["Data folder","diskUsed"]]],["Disk free",A,[["File system","diskFree"]]]],Fn=6e4,Hn=25e3;function Pn(n,e){
return n.flatMap((t,r)=>{let s=[t.at,t[e]];return t.at-(n[r-1]?.at??t.at)>Hn?[[t.at,NaN],s]:[s]})}function yt(n){let e=In.map(([s,o,i])=>({title:s,y:o,series:i,chart:new ae})),t=l("div",{class:"remark\
s"});n.onChange=()=>{let{samples:s,failure:o}=n,i=s.at(-1)?.at??Date.now(),c=Math.min(s[0]?.at??i,i-Fn);for(let{y:d,series:m,chart:u}of e)u.update(m.map(([h,g])=>({name:h,points:Pn(s,g)})),[c,i],{x:pt,
y:d});let a=s.at(-1)?.acceptsWrites===!1;S(t,a&&L("Storage is full or has failed, so writes may be refused. The server's log has the cause."),o!==void 0&&L(o))},n.onChange();let r=l("div",{class:"card\
s"},...e.map(({title:s,chart:o})=>N(s,o.element)));return l("div",{},t,r,E("The charts begin when the console is opened, and go back up to 30 minutes."))}var Bn=100,jn=`
  SELECT pid, usename, application_name, state, query, array_to_string(pg_blocking_pids(pid), ', ') AS blockers,
         extract(epoch FROM now() - CASE state WHEN 'active' THEN query_start ELSE state_change END) AS age
  FROM pg_catalog.pg_stat_activity WHERE application_name <> '${lt}' ORDER BY state = 'idle', pid;
  SELECT query, calls, mean_exec_time / 1000 AS mean, max_exec_time / 1000 AS max, total_exec_time / 1000 AS total
  FROM pg_catalog.pg_stat_statements WHERE query !~* '(pg|freshet)_catalog|^subscribe|^explain' ORDER BY mean_exec_time DESC LIMIT 10;
  SELECT schema, name, 'source' AS kind, status, error, lag_seconds, lag_bytes, lag_records FROM freshet_catalog.sources
  UNION ALL SELECT schema, name, 'sink', status, error, NULL, NULL, NULL FROM freshet_catalog.sinks ORDER BY 1, 2;
  SELECT name, status, workers, error FROM freshet_catalog.clusters ORDER BY name`,wt=["Status",({status:n=""})=>R(Ce(n),n)],Et=["Error",n=>n.error,"prose"],St=["Statement",({query:n=""})=>l("div",{class:"\
statement",title:n},q(n.slice(0,300))),"code"];function ge(n,e){return[n,t=>t[e]&&O(Number(t[e])),"number"]}function qn(n,e){let t=n.filter(({blockers:a})=>a),r=({pid:a=""})=>t.filter(d=>d.blockers?.split(
", ").includes(a)).map(d=>d.pid).join(", "),s=new Set([...n.filter(r),...t]),o=[...s,...n.filter(a=>!s.has(a))].slice(0,Bn),i=a=>l("span",{class:"badges"},r(a)&&R("bad",`blocks ${r(a)}`),a.blockers&&R(
"warn",`waits for ${a.blockers}`)),c=({pid:a,state:d})=>{let m=()=>{let h=B(`End session ${Number(a)}?`,l("p",{},"Its open transaction is rolled back, and its client is disconnected."),C("End the sess\
ion",()=>{h.close(),e("terminate",Number(a))},"primary"))},u=d==="active"&&C("Cancel",()=>e("cancel",Number(a)));return l("span",{class:"actions","data-key":`${Number(a)} ${d??""}`},u,C("End",m))};return[
_(o,"No other client is connected.",[["Process",a=>a.pid,"number"],["Role",a=>a.usename],["Application",a=>a.application_name],["State",a=>a.state],ge("For","age"),["Locks",i],St,["Stop",c]]),o.length<
n.length&&E(`The first ${o.length} of ${J(n.length,"session")}.`)]}function xt(n,e,t){let r=(i,c)=>{n.read(`SELECT pg_catalog.pg_${i}_backend(${c})`,e).then(()=>y(s,`Session ${c} was told to stop.`),a=>B(
`Session ${c} was not stopped`,L(a)))},s=l("p",{class:"unseen",role:"status"}),o=Q(e,async()=>{let[i=[],c=[],a=[],d=[]]=await n.read(jn,e),m=({lag_bytes:u,lag_records:h})=>u?A(Number(u)):h&&J(Number(h),
"record");return[N("Sessions",...qn(i,r)),N("Slowest statements",_(c,"None has run yet. Subscriptions and reads of the catalog are left out.",[ge("Mean","mean"),St,["Calls",u=>T(Number(u.calls)),"numb\
er"],ge("Longest","max"),ge("Total","total")])),N("Sources and sinks",_(a,"This database has no sources or sinks.",[["Name",({schema:u="",name:h=""})=>`${u}.${h}`],["Kind",u=>u.kind],wt,ge("Lag","lag_\
seconds"),["Yet to read",m,"number"],Et])),N("Clusters",_(d,"",[["Name",u=>u.name],wt,["Workers",u=>u.workers,"number"],Et]))]});return l("div",{class:"health screen"},l("h1",{class:"unseen"},"Health"),
yt(t),o,s)}var Tt={right:44,down:22},Ct=12,Ae=24,be={least:.25,readable:.75,most:1.5,step:1.25},le=class{constructor(e){this.style=e;this.frame=l("div",{class:"frame",tabindex:0,role:"group","aria-label":e.label},
this.canvas);let t=(s,o,i)=>l("button",{type:"button","aria-label":o,onclick:()=>this.scale(i)},s),r=l("div",{class:"zoom"},t("\u2212","Zoom out",1/be.step),t("+","Zoom in",be.step));this.element=l("d\
iv",{class:"graph"},this.frame,r)}style;canvas=l("div",{class:"canvas"});frame;element;zoom=1;isFitted=!1;update(e,t){let{width:r,height:s}=this.style,o=this.frame.offsetWidth/this.zoom-2*Ae,i=[],[c,a,
d,m]=[0,0,0,-Ae];for(let h of ft([...e.keys()],t)){let{places:g,routes:p}=gt(h.ids,h.edges),w=[...g.values(),...p.flat()].map(v=>this.position(v)),b=w.reduce((v,[M])=>Math.max(v,M),0)+r,f=w.reduce((v,[
,M])=>Math.max(v,M),0)+s;c>0&&c+b>o&&([c,a]=[0,m+Ae]);for(let[v,M]of g){let[$,X]=this.position(M,[c,a]),U={left:`${$}px`,top:`${X}px`,width:`${r}px`,height:`${s}px`};Object.assign(e.get(v)?.style??{},
U)}for(let v of p)i.push(this.line(v.map(M=>this.position(M,[c,a]))));[d,m]=[Math.max(d,c+b),Math.max(m,a+f)],c+=b+2*Ae}let u={width:d,height:Math.max(m,0)};Object.assign(this.canvas.style,{width:`${u.
width}px`,height:`${u.height}px`}),S(this.canvas,I("svg",{...u,"aria-hidden":!0},I("path",{d:i.join("")})),...e.values()),!this.isFitted&&o>0&&d>0&&this.fit(o/d)}fit(e){this.isFitted=!0,this.scale(Math.
min(Math.max(e,be.readable),1)),this.canvas.querySelector(".chosen")?.scrollIntoView({block:"nearest",inline:"center"})}scale(e){this.zoom=Math.min(Math.max(this.zoom*e,be.least),be.most),this.canvas.
style.zoom=String(this.zoom)}position({layer:e,offset:t},[r,s]=[0,0]){let{direction:o,width:i,height:c}=this.style;return o==="right"?[r+e*(i+Tt.right),s+t*(c+Ct)]:[r+t*(i+Ct),s+e*(c+Tt.down)]}line(e){
let{direction:t,width:r,height:s}=this.style,o=t==="right",i=([h,g])=>o?[h,g+s/2]:[h+r/2,g],c=([h,g])=>i(o?[h+r,g]:[h,g+s]),a=e.slice(1).map((h,g)=>{let[[p,w],[b,f]]=[c(e[g]??h),i(h)],[v,M]=[(p+b)/2,(w+
f)/2],$=o?`${v} ${w} ${v} ${f}`:`${p} ${M} ${b} ${M}`;return`${g===0?"M":"L"}${p} ${w}C${$} ${b} ${f}`}),[d=[0,0],m=d]=[e[0],e.at(-1)],u=o?`M${i(m).join(" ")}m-5 -4l5 4l-5 4`:`M${c(d).join(" ")}m-4 5l\
4 -5l4 5`;return a.join("")+u}};var Qe=["source","table","view","materialized view","sink"],Wn=60;function Rt(n){return Qe.includes(n)?Qe.indexOf(n):Qe.length}function Lt(n){return n?.label&&l("i",{class:`dot ${n.tone}`,role:"img","\
aria-label":n.label})}function Xe({schema:n,name:e},t){return`${n}.${e}`.toLowerCase().includes(t.trim().toLowerCase())}var Me=class{search=l("input",{type:"search",placeholder:"Search objects","aria-\
label":"Search objects",oninput:()=>this.draw()});list=l("div",{class:"branches"});element=l("nav",{class:"tree","aria-label":"Objects",onkeydown:e=>this.press(e)},this.search,this.list);unfolded=new Map;objects=[];selected;update(e,t){
let r=t!==this.selected;[this.objects,this.selected]=[e,t],this.draw(),r&&this.list.querySelector("[aria-current]")?.scrollIntoView({block:"nearest"})}draw(){let e=this.objects.filter(r=>Xe(r,this.search.
value)),t=[...x(e,({schema:r})=>r)].map(([r,s])=>this.group([r],r,s,!0,()=>[...x(s,({type:o})=>o)].sort(([o],[i])=>Rt(o)-Rt(i)).map(([o,i])=>this.group([r,o],Z(ue(o)),i,e.length<=Wn,()=>i.map(c=>this.
leaf(c))))));S(this.list,...t,e.length===0&&E(this.objects.length>0?"Nothing has this name.":"No objects yet."))}group(e,t,r,s,o){let i=JSON.stringify([this.search.value,...e]),c=this.unfolded.get(i)??
(s||this.search.value!==""||r.some(({id:m})=>m===this.selected)),a=m=>{this.unfolded.set(i,m.currentTarget.ariaExpanded!=="true"),this.draw()},d=l("button",{type:"button",tabindex:e.length===1?0:-1,"a\
ria-expanded":c,onclick:a},l("span",{},t),!c&&Lt(r.find(ee)?.health),l("small",{},T(r.length)));return l("div",{class:"branch","data-key":i},d,...c?o():[])}leaf(e){let{id:t,name:r,health:s}=e,o={href:H(
e),title:r,tabindex:-1,"aria-current":t===this.selected?"page":void 0};return l("a",o,l("span",{},r),Lt(s))}press(e){let t=[this.search,...this.list.querySelectorAll("button, a")],r=t.findIndex(o=>o===
e.target),s=t[r]?.ariaExpanded==="false"?"ArrowRight":"ArrowLeft";if(e.key==="ArrowDown")t[r+1]?.focus();else if(e.key==="ArrowUp")t[r-1]?.focus();else if(e.key==="Enter"&&r===0)this.list.querySelector(
"a")?.click();else if(e.key===s&&t[r]?.ariaExpanded)t[r].click();else return;e.preventDefault()}};var Un=["source","subsource","table","view","materialized view","sink"];function At({objects:n,edges:e}){let t=new Set(e.filter(([r])=>n.get(r)?.type==="view").map(([,r])=>r));return[...n.values()].filter(
({id:r,type:s})=>Un.includes(s)||s==="index"&&t.has(r))}function zn(n,e){let{schema:t,name:r,type:s,health:o}=n,i=[`${t}.${r}`,o.error].filter(Boolean).join(`
`);return l("a",{class:`node ${o.tone}${e?" chosen":""}`,href:H(n),title:i},l("b",{},t!=="public"&&l("span",{},`${t}.`),r),l("small",{},l("span",{},s),l("em",{},o.label)))}var ve=class{graph=new le({label:"\
Lineage",direction:"right",width:196,height:50});element=this.graph.element;update(e,t){let r=At(e),s=(p,w)=>w.filter(b=>b.every(f=>p.has(f))),o=s(new Set(r.map(({id:p})=>p)),e.edges),[i,c]=[x(o,([p])=>p),
x(o,([,p])=>p)],a=(t??r).map(({id:p})=>p),d=new Set([...Y(a,p=>c.get(p)?.map(([w])=>w)??[]),...Y(a,p=>i.get(p)?.map(([,w])=>w)??[])]),m=({id:p})=>+(!i.has(p)&&!c.has(p)),u=p=>ee(p)?-1:m(p),h=r.filter(
({id:p})=>d.has(p)).sort((p,w)=>u(p)-u(w)),g=new Set(t);return this.graph.update(new Map(h.map(p=>[p.id,zn(p,g.has(p))])),s(d,o)),h.length}};function Mt(n,e){let t=new ve,r,s=()=>{if(!r)return;let h=o.
value!==""||i.checked,g=At(r).filter(b=>Xe(b,o.value)&&(!i.checked||ee(b))),p=t.update(r,h?g:void 0);S(c,J(p,"object")),S(a,p===0&&l("div",{class:"welcome"},E(h?"No object matches.":"Sources, tables, \
views and sinks appear here, each joined to what reads it."))),t.element.style.visibility=p===0?"hidden":""},o=l("input",{type:"search",placeholder:"Search objects","aria-label":"Search objects",oninput:s}),
i=l("input",{type:"checkbox",role:"switch",onchange:s}),[c,a]=[l("span",{class:"status"}),l("div",{class:"remarks"},E("Loading\u2026"))],d=l("span",{class:"keys"},R("good","current"),R("busy","buildin\
g"),R("warn","behind"),R("bad","failing"));Re(n,e,h=>{r=h,s()},h=>S(a,L(h)));let u=l("div",{class:"toolbar"},o,l("label",{class:"switch"},i,"Only problems"),c,d);return l("div",{class:"lineage screen"},
l("h1",{class:"unseen"},"Lineage"),u,a,t.element)}function P({type:n}){return/^(smallint|integer|bigint|real|double precision|numeric(\(.*\))?|oid)$/.test(n)}function Ne({type:n}){return/^(date|timestamp.*zone)$/.test(n)}function Ot(n){let e=n.replace(
" ","T").replace(/(T.*[+-]\d\d)$/,"$1:00");return Date.parse(/T[\d:.]*$/.test(e)?`${e}Z`:e)}function Nt(n){let e={year:360,mon:30,day:1},t=[...n.matchAll(/(-?\d+) (year|mon|day)/g)],[,r,s=0,o=0,i=0]=/(-?)(\d+):(\d+):([\d.]+)/.
exec(n)??[],c=Number(s)*3600+Number(o)*60+Number(i);return t.reduce((a,[,d,m=""])=>a+Number(d)*(e[m]??0)*86400,r?-c:c)}function Kn(n){let e=(t,r)=>t<r?-1:+(t>r);return n?.type==="interval"?(t,r)=>Nt(t)-
Nt(r)||e(t,r):n&&P(n)?(t,r)=>Number(t)-Number(r)||(t.startsWith("-")&&r.startsWith("-")?e(r,t):e(t,r)):e}function kt(n,e){let t=n.map(r=>({...r,compare:Kn(e[r.column])}));return(r,s)=>{for(let{column:o,
descending:i,nullsFirst:c,compare:a}of t){let d=r[o]??null,m=s[o]??null;if(d!==m)return d===null||m===null?d===null===c?-1:1:i?a(m,d):a(d,m)}return 0}}var Je=50;function Ze(n){return n===null?NaN:Number(n)}var Oe=class{constructor(e){this.rows=e;let{columns:t}=e,r=(i,c)=>l("select",{onchange:this.refresh},...t.map((a,d)=>i(a)&&l("option",{value:d,selected:d===
c},a.name))),[s]=e.sortKeys.map(i=>i.column).filter(i=>i>0&&t[i]&&P(t[i]));this.value=r(P,s??t.findLastIndex(P)),this.across=r(()=>!0,Math.max(t.findIndex(i=>!P(i)),0));let o=l("div",{class:"toolbar"},
l("label",{},"Show ",this.value),l("label",{},"by ",this.across));t.some(P)?y(this.element,o,this.line.element,this.bars):y(this.element,E("A chart needs a column of numbers."))}rows;line=new ae;bars=l(
"div",{class:"bars",tabindex:0,role:"group","aria-label":"Bar chart"});across;value;element=l("div",{class:"chart"});refresh=z(()=>this.draw());draw(){let[e,t]=[Number(this.across.value),Number(this.value.
value)],[r,s]=[this.rows.columns[e],this.rows.columns[t]];if(this.element.hidden||!r||!s)return;let o=this.rows.current(),i=(P(r)||Ne(r))&&o.length>1;if([this.line.element.hidden,this.bars.hidden]=[!i,
i],!i)return this.drawBars(o,e,t);let c=u=>Ne(r)?Ot(u??""):Ze(u),a=o.map(u=>[c(u[e]),Ze(u[t])]).filter(([u])=>Number.isFinite(u));a.sort(([u],[h])=>u-h);let d=u=>new Date(u).toISOString().slice(0,r.type===
"date"?10:19).replace("T"," "),m={x:Ne(r)?d:T,y:oe};this.line.update([{name:s.name,points:a}],[a[0]?.[0]??0,a.at(-1)?.[0]??1],m)}drawBars(e,t,r){let s=e.slice(0,Je),o=s.map(m=>Ze(m[r])).map(m=>Number.
isFinite(m)?m:0),[i,c]=[Math.min(0,...o),Math.max(0,...o)],a=m=>`${100*m/(c-i||1)}%`,d=s.flatMap((m,u)=>{let h=o[u]??0,g=`margin-left: ${a(Math.min(h,0)-i)}; width: ${a(Math.abs(h))}`;return[l("span",
{},m[t]??"NULL"),l("div",{},l("div",{class:"bar",style:g})),l("b",{},m[r]??"NULL")]});S(this.bars,...d,e.length>Je&&E(`The first ${Je} of ${T(e.length)} rows.`))}};var Vn=/^-?\d+(\.\d+)?(e[+-]?\d+)?$/,Gn=/^(\s*[=+\-@＝＋－＠]|[\t\r\n])/;function Yn(n){return n===null?"":Vn.test(n)?n:`"${Gn.test(n)?"'":""}${n.replaceAll('"','""')}"`}function _t(n,e){let t=[n.
columns.map(s=>s.name),...n.current()].map(s=>`${s.map(Yn).join(",")}\r
`),r=URL.createObjectURL(new Blob(["\uFEFF",t.join("")],{type:"text/csv"}));l("a",{href:r,download:`${e}.csv`}).click(),setTimeout(()=>URL.revokeObjectURL(r),6e4)}var $t=5e5,Dt=2e8,et=700,Qn=20,Xn=200;function ye(n,e){if(n>$t||e>Dt){let t=`${T($t)} rows and ${T(Dt/1e6)} MB`;throw new Error(`The console holds up to ${t}, so it stopped the statement. Add a LIMIT.`)}}
function te(n){return n.reduce((e,t)=>e+8+(t?.length??0),0)}var ce=class{constructor(e){this.columns=e}columns;rows=[];byValue=new Map;order=[];compare=()=>0;misplaced=new Set;isTidy=!0;characters=0;hasContents=!1;count=0;get sortKeys(){
return this.order}sortBy(e){[this.order,this.compare]=[e,kt(e,this.columns)],this.misplace("all")}append(e){ye(this.count+1,this.characters+te(e));let t={cells:e};return this.rows.push(t),this.count+=
1,this.characters+=te(e),this.misplace(t),t}apply(e){let t=new Map;for(let[o,i]of e){let c=JSON.stringify(o);t.set(c,[o,i+(t.get(c)?.[1]??0)])}let[r,s]=[[],[]];for(let[o,[i,c]]of t){ye(s.length+c,0);for(let d=0;d<
c;d++)s.push(i);let a=this.byValue.get(o)??[];for(let d of c<0?a.splice(c):[])r.push(d);a.length===0&&this.byValue.delete(o)}this.land(r,s)}replace(e){let t=[...this.byValue.values()].map(r=>[r[0]?.cells??
[],-r.length]);this.apply(e.concat(t))}replaceInOrder(e){this.replace(e.map(s=>[s,1]));let t=new Map(e.map((s,o)=>[JSON.stringify(s),o])),r=this.rows.map((s,o)=>({row:s,place:t.get(JSON.stringify(s.cells))??
o-.5}));this.rows=r.sort((s,o)=>s.place-o.place).map(({row:s})=>s),this.misplace("all")}shown(){if(this.isTidy)return this.rows;let e=performance.now()-et,t=this.misplaced==="all"?void 0:this.misplaced,
r=({change:s})=>s?.kind==="removed"&&s.at<=e;if(this.rows=this.rows.filter(s=>!r(s)&&!t?.has(s)),this.misplaced==="all")this.rows.sort((s,o)=>this.compare(s.cells,o.cells));else for(let s of this.misplaced)
s.change?.kind!=="removed"&&this.insert(s);return[this.misplaced,this.isTidy]=[new Set,this.rows.length===this.count],this.rows}current(){return this.shown().filter(e=>e.change?.kind!=="removed").map(
e=>e.cells)}misplace(e){this.order.length!==0&&(this.isTidy=!1,(e==="all"||this.misplaced==="all"||this.misplaced.add(e).size>Xn)&&(this.misplaced="all"))}insert(e){let[t,r]=[0,this.rows.length];for(;t<
r;){let s=t+r>>1;this.compare(this.rows[s]?.cells??[],e.cells)<=0?t=s+1:r=s}this.rows.splice(t,0,e)}land(e,t){let r=this.hasContents?performance.now():-1/0,s=this.pair(e,t),o=new Set(e);for(let i of s.
values())o.delete(i);for(let i of e)this.characters-=te(i.cells);for(let i of o)i.change={kind:"removed",at:o.size>Qn?-1/0:r};this.count-=o.size,this.isTidy&&=e.length+t.length===0,this.hasContents=!0,
t.forEach((i,c)=>{let a=s.get(c),d=a??this.append(i);a&&(this.characters+=te(i)),a&&this.compare(a.cells,i)!==0&&this.misplace(a),d.change=a?{kind:"changed",at:r,before:a.cells}:{kind:"added",at:r},d.
cells=i;let m=JSON.stringify(i);this.byValue.get(m)?.push(d)||this.byValue.set(m,[d])}),this.rows.length>2*this.count+1e3&&this.shown()}pair(e,t){let[r,s]=[new Map,new Set(e)],o=this.count===1&&t.length===
1?0:1;for(let i=Math.min(this.columns.length-1,4);i>=o&&s.size>0;i--){let c=d=>JSON.stringify(d.slice(0,i)),a=new Map([...s].map(d=>[c(d.cells),d]));t.forEach((d,m)=>{let u=r.has(m)?void 0:a.get(c(d));
u&&s.delete(u)&&r.set(m,u)})}return r}};var ne=28,It=6,Ft={least:6,most:60},Ht=200,Jn=1200,Zn=0,ke=class{constructor(e){this.rows=e;this.widths=e.columns.map(({name:t,type:r})=>Math.max(t.length+2,Math.min(r.length,16),Ft.least)),this.element.
setAttribute("aria-activedescendant",this.activeId),this.element.addEventListener("scroll",this.refresh),this.element.addEventListener("keydown",t=>this.press(t)),new ResizeObserver(this.refresh).observe(
this.element),this.head.append(...e.columns.map(({name:t,type:r},s)=>l("div",{role:"columnheader",title:`${t}: ${r}`,class:this.alignment(s),onclick:()=>this.sort(s)},l("b",{},t),l("small",{},r))))}rows;head=l(
"div",{role:"row",class:"head","aria-rowindex":1});body=l("div",{role:"rowgroup"});element=l("div",{class:"grid",role:"grid",tabindex:0,"aria-label":"Rows"},this.head,this.body);refresh=z(()=>this.draw());activeId=`\
active-cell-${++Zn}`;active={row:0,column:0};widths;farewell;alignment(e){let t=this.rows.columns[e];return t&&P(t)?"number":""}draw(){if(this.element.clientHeight===0)return;let e=this.rows.shown();this.
body.style.height=`${e.length*ne}px`,this.active.row=Math.min(this.active.row,Math.max(e.length-1,0));let t=Math.max(Math.floor(this.element.scrollTop/ne)-It,0),r=e.slice(t,t+Math.ceil(this.element.clientHeight/
ne)+2*It);for(let{cells:c}of r)c.forEach((a,d)=>this.widths[d]=Math.max(this.widths[d]??0,a?.length??0));let s=c=>c===this.widths.length-1?Ht:Ft.most,o=this.widths.map((c,a)=>`calc(${Math.min(c,s(a))}\
ch + 26px)`);this.element.style.setProperty("--columns",o.join(" ")),this.element.setAttribute("aria-rowcount",String(e.length+1)),this.body.style.paddingTop=`${t*ne}px`,y(this.body,...r.map((c,a)=>this.
rowElement(c,t+a)));let[i]=this.rows.sortKeys;[...this.head.children].forEach((c,a)=>{c.ariaSort=i?.column===a?i.descending?"descending":"ascending":null}),this.markActive(),clearTimeout(this.farewell),
e.length>this.rows.count&&(this.farewell=setTimeout(this.refresh,et/4))}rowElement({cells:e,change:t},r){let s=performance.now()-(t?.at??-1/0),o=s<Jn?t:void 0,i=(a,d)=>{let m=o?.before!==void 0&&o.before[d]!==
a;return l("div",{role:"gridcell",class:[this.alignment(d),a===null?"null":"",m?"flash":""].join(" "),onpointerdown:()=>this.activate(r,d),ondblclick:()=>this.open()},a?.slice(0,2*Ht).replaceAll(`
`,"\u21B5")??"NULL")},c=o&&`--age: ${-Math.round(s)}ms`;return l("div",{role:"row","aria-rowindex":r+2,class:o?.kind,style:c},...e.map(i))}activate(e,t){this.active={row:e,column:t},this.markActive()}markActive(){
this.element.querySelector(`#${this.activeId}`)?.removeAttribute("id");let e=this.element.querySelector(`[aria-rowindex="${this.active.row+2}"]`)?.children[this.active.column];return e?.setAttribute("\
id",this.activeId),e}sort(e){let[t]=this.rows.sortKeys,r=t?.column===e&&!t.descending;this.rows.sortBy([{column:e,descending:r,nullsFirst:r}]),this.refresh()}open(){let{row:e,column:t}=this.active,r=this.
rows.shown()[e]?.cells[t];e<0?this.sort(t):r!==void 0&&B(this.rows.columns[t]?.name??"",l("pre",{tabindex:0},r??"NULL"))}press(e){let[t,r]=[this.rows.shown().length-1,this.rows.columns.length-1],s=Math.
max(Math.floor((this.element.clientHeight-this.head.offsetHeight)/ne),1),{row:o,column:i}=this.active,a={ArrowUp:[o-1,i],ArrowDown:[o+1,i],ArrowLeft:[o,i-1],ArrowRight:[o,i+1],PageUp:[Math.max(o-s,0),
i],PageDown:[o+s,i],Home:[0,i],End:[t,i]}[e.key];if(e.key==="Enter"&&!e.ctrlKey&&!e.metaKey)this.open();else if(!a||e.altKey)return;if(e.preventDefault(),!a)return;this.active={row:Math.max(Math.min(a[0],
t),-1),column:Math.max(Math.min(a[1],r),0)};let d=this.active.row*ne;this.element.scrollTop=Math.min(Math.max(this.element.scrollTop,d-(s-1)*ne),d),this.draw(),this.markActive()?.scrollIntoView({block:"\
nearest",inline:"nearest"})}};var de=class{constructor(e,t="result"){this.rows=e;[this.grid,this.chart]=[new ke(e),new Oe(e)];let r=l("div",{class:"segments"},this.gridButton,this.chartButton),s=l("div",{class:"toolbar"},this.count,
this.status,r,C("Export CSV",()=>_t(e,t)));this.element=l("div",{class:"result"},s,this.grid.element,this.chart.element),this.choose(!1)}rows;element;grid;chart;count=l("span",{class:"count"});status=l(
"span",{class:"status",role:"status"});gridButton=C("Table",()=>this.choose(!1));chartButton=C("Chart",()=>this.choose(!0));refresh=z(()=>{S(this.count,J(this.rows.count,"row")),(this.chart.element.hidden?
this.grid:this.chart).refresh()});setStatus(...e){S(this.status,...e)}choose(e){[this.grid.element.hidden,this.chart.element.hidden]=[e,!e],[this.gridButton.ariaPressed,this.chartButton.ariaPressed]=[
String(!e),String(e)],this.refresh()}};var Pt=3,Bt=1e3,er=["57P01","53300","72000"],jt={default_transaction_read_only:"on"},me=class{constructor(e,t,r){this.client=e;this.live=t;this.onPanel=r}client;live;onPanel;sent="";panel;remark;async follow(e){
let{subscription:t}=this.live;try{for(;;){let r=performance.now(),s=new AbortController;document.addEventListener("visibilitychange",()=>s.abort(),{signal:s.signal});let o=AbortSignal.any([e,s.signal]);
try{document.hidden?await se(6e4,o):t?await this.subscribe(t,o):await this.repeat(o),await se(ze(r,Bt),o)}catch(i){let c=i instanceof k?i.report.code:"";if(t&&c==="0A000")t=void 0;else if(i instanceof
F||er.includes(c))this.panel?.setStatus(R("warn","Reconnecting"),"These rows may be out of date."),await se(Bt,e);else if(!o.aborted)throw i}finally{s.abort()}if(e.aborted)return}}finally{this.panel?.
setStatus(R("plain","Stopped"))}}async subscribe(e,t){let[r,s,o,i]=[[],[],0,!0];await this.client.stream({sql:this.sent=e,settings:jt},t,c=>{if(r=c.columns?.slice(Pt)??r,!c.row)return;let[,a,d]=c.row;
if(a!=="t"){s.push([c.row.slice(Pt),Number(d)]),ye(s.length/(i?1:2),o+=te(c.row));return}let m=this.panelFor(r);i?m.rows.replace(s):m.rows.apply(s),i&&m.setStatus(R("good","Live"),this.remark),(i||s.length>
0)&&m.refresh(),[s,o,i]=[[],0,!1]})}async repeat(e){let[t,r]=[[],0],s=[];await this.client.stream({sql:this.sent=this.live.query,settings:jt},e,i=>{t=i.columns??t,i.row&&ye(s.push(i.row),r+=te(i.row))});
let o=this.panelFor(t);o.rows.replaceInOrder(s),o.setStatus(R("good","Live"),this.live.remark??"No subscription can follow this, so it is run again and again."),o.refresh()}panelFor(e){if(this.panel&&
JSON.stringify(this.panel.rows.columns)===JSON.stringify(e))return this.panel;let[t,r]=[new ce(e),this.live.order?this.live.order(e):[]];return t.sortBy(r??[]),this.remark=r?this.live.remark:"To keep \
these rows in order, select what ORDER BY names.",this.panel=new de(t,this.live.fileName),this.onPanel(this.panel),this.panel}};function tt(n){return`SELECT reltuples::int8 AS rows, pg_table_size(oid) AS size, pg_indexes_size(oid) AS indexes
    FROM pg_catalog.pg_class WHERE oid = ${n} AND reltuples >= 0`}function tr(n){return`
    SELECT create_sql FROM freshet_catalog.objects WHERE id = ${n};
    SELECT obj_description(${n}, 'pg_class') AS comment FROM pg_catalog.pg_class WHERE oid = ${n};
    ${tt(n)};
    SELECT attname AS name, format_type(atttypid, atttypmod) AS type, attnotnull AS required,
           pg_get_expr(adbin, adrelid) AS default, col_description(attrelid, attnum) AS comment
    FROM pg_catalog.pg_attribute LEFT JOIN pg_catalog.pg_attrdef ON adrelid = attrelid AND adnum = attnum
    WHERE attrelid = ${n} AND attnum > 0 AND NOT attisdropped ORDER BY attnum;
    SELECT indexrelid AS id, relname AS name, pg_get_indexdef(indexrelid) AS definition, pg_relation_size(indexrelid) AS size
    FROM pg_catalog.pg_index JOIN pg_catalog.pg_class c ON c.oid = indexrelid WHERE indrelid = ${n} ORDER BY relname`}function nt({client:n,signal:e,object:t}){return{element:Q(e,async()=>{let[[s]=[],
[o]=[],[i]=[],c=[],a=[]]=await n.read(tr(t.id),e),d=c.length>0&&t.type!=="index";return[o?.comment&&l("p",{},o.comment),re([["Rows, about",i&&T(Number(i.rows))],["Size",i&&A(Number(i.size))],["Size of\
 indexes",i&&a.length>0&&A(Number(i.indexes))],["Cluster",t.cluster],["Owner",t.owner]]),s?.create_sql&&N("Definition",l("pre",{class:"definition",tabindex:0},q(s.create_sql))),c.length>0&&N("Columns",
_(c,"",[["Name",m=>m.name,"code"],["Type",m=>m.type,"code"],["Null",m=>m.required==="t"?"not null":""],["Default",m=>m.default,"code"],["Comment",m=>m.comment,"prose"]])),d&&N("Indexes",_(a,"It has no\
 indexes.",[["Name",m=>l("a",{href:`#/objects/${Number(m.id)}`},m.name)],["Definition",m=>q(m.definition??""),"code"],["Size",m=>A(Number(m.size)),"number"]]))]})}}var nr=2e4,qt=1e3,rr=2e3;function sr({sqlName:n,name:e},t){if(t<=nr)return{subscription:`SUBSCRIBE ${n} WITH (PROGRESS)`,query:`SELECT * FROM ${n}`,fileName:e};let r=`Up to ${T(qt)} rows, read again e\
very few seconds.`;return{query:`SELECT * FROM ${n} LIMIT ${qt}`,remark:r,fileName:e}}function Wt({client:n,signal:e,object:t}){let r=l("div",{class:"results"},E("Waiting for the first rows\u2026"));return G(
rr,e,async()=>{let[[o]=[]]=await n.read(tt(t.id),e),i=t.dataflow?.isBuilt===!1?1/0:Number(o?.rows??1/0);await new me(n,sr(t,i),c=>y(r,c.element)).follow(e)},o=>y(r,L(o))),{element:r}}var or=`SELECT origin, sqlstate, message, count FROM freshet_catalog.view_errors
  WHERE schema = $1 AND name = $2 ORDER BY count DESC, message`,ir=`SELECT quote_ident(attname) AS name FROM pg_catalog.pg_index, unnest(indkey) WITH ORDINALITY AS k (number, place), pg_catalog.pg_att\
ribute
  WHERE indrelid = $1 AND indisprimary AND attrelid = indrelid AND attnum = number ORDER BY place`;async function ar(n,e,t,r){let[,s,o]=/, row \(.*?\)=\((.*)\) of "(.*)"$/s.exec(n)??[],[i,c]=e.filter(
g=>g.name===o&&g.type==="table");if(s===void 0||!i||c)return[];let[a=[]]=await t.read(ir,r,[String(i.id)]),d=a.map(g=>g.name??"");if(d.length===0)return[];let m=d.length===1?d.join():`concat_ws(', ', ${d.
join(", ")})`,[u=[]]=await t.read(`SELECT * FROM ${i.sqlName} WHERE ${m} = $1 LIMIT 10`,r,[s]),h=Object.keys(u[0]??{}).map(g=>[g,p=>p[g]??"NULL","code"]);return[E("This row of ",l("a",{href:H(i)},i.name),
" causes it. Once it is corrected, the next one shows."),_(u,"The row has gone.",h)]}function Ut({client:n,signal:e,object:t}){let r=[],s=async()=>{try{return await n.read(`SELECT * FROM ${t.sqlName} \
LIMIT 1`,e),[E("Reads succeed again.")]}catch(c){if(!(c instanceof k))throw c;let a=await ar(c.report.context??"",r,n,e).catch(()=>[]),d=E("No row can be shown. The server names none within a recursiv\
e query, in a table without a primary key, or to a role that may not read it.");return[L(c),...a.length>0?a:[d]]}};return{element:Q(e,async()=>{let[c=[]]=await n.read(or,e,[t.schema,t.name]);return[N(
"Errors",_(c,"This view holds no errors.",[["Message",a=>a.message,"prose"],["SQLSTATE",a=>a.sqlstate,"code"],["Arose in",a=>a.origin],["Count",a=>T(Number(a.count)),"number"]])),c.length>0&&N("Cause",
...await s())]}),update:({objects:c,edges:a})=>{let d=Y([t.id],m=>a.filter(([,u])=>u===m).map(([u])=>u));r=[...c.values()].filter(({id:m})=>d.has(m))}}}function _e(n){return(n["Actual Total Time"]??0)/1e3}function lr(n){let e=re([["Rows",T(n["Actual Rows"]??0)],["Arranged rows",T(n["Arranged Rows"]??0)],["Memory",A(n["Memory Bytes"]??0)],["Disk",A(n["\
Disk Bytes"]??0)],["Time",O(_e(n))]]);B(n["Node Type"],l("pre",{},n.Description),"Actual Rows"in n&&e)}function cr(n,e,t){let{"Node Type":r,Description:s,"Actual Rows":o}=n,i=o===void 0?[]:[`${oe(o)} ${o===
1?"row":"rows"}`,A(n["Memory Bytes"]??0),O(_e(n))];return l("button",{type:"button",class:"node operator",title:s,onclick:t},l("b",{},r," ",l("span",{},s.startsWith(r)?s.slice(r.length):s)),l("small",
{},...i.map(c=>l("span",{},c))),l("i",{style:`width: ${100*_e(n)/(e||1)}%`}))}function zt({client:n,signal:e,object:t}){let r=new le({label:"Plan",direction:"down",width:236,height:54}),s=[],o=Q(e,async()=>{
let i=t.type==="index"?"INDEX":"MATERIALIZED VIEW",[c=[]]=await n.read(`EXPLAIN (ANALYZE, FORMAT JSON) ${i} ${t.sqlName}`,e);s=JSON.parse(c.flatMap(h=>Object.values(h)).join(`
`)).map(h=>h.Plan);let d=[];for(let[h,{Plans:g=[]}]of s.entries())for(let p of g)d.push([h,s.push(p)-1]);let m=Math.max(...s.map(_e)),u=h=>()=>s.slice(h,h+1).forEach(lr);return r.update(new Map(s.map(
(h,g)=>[g,cr(h,m,u(g))])),d),[E("Rows flow upwards. Each operator shows its rows, its memory and its time so far.")]});return{element:l("div",{class:"plan"},o,r.element)}}var rt=["table","view","materialized view","source","subsource"];function dr(){let n=new ve;return{element:n.element,update:(e,t)=>{n.update(e,[t])}}}var Kt=[["overview",nt,()=>!0],["rows",Wt,({type:n})=>rt.
includes(n)],["lineage",dr,({type:n})=>rt.includes(n)||n==="sink"],["plan",zt,({type:n,cluster:e})=>e!==void 0&&["materialized view","index"].includes(n)],["errors",Ut,({type:n})=>n==="materialized vi\
ew"]],$e=class{constructor(e,t,r){this.edit=r;let[s,o]=Kt.find(([i,,c])=>i===t&&c(e.object))??["overview",nt];[this.tabName,this.tab]=[s,o(e)],this.element=l("article",{},this.head,this.tab.element)}edit;head=l(
"header");tab;tabName;element;focusTab(){this.head.querySelector("[aria-current]")?.focus()}update(e,t){let{schema:r,name:s,type:o,health:i,dataflow:c,sqlName:a}=t,d=rt.includes(o)&&C("Query",()=>this.
edit(`SELECT * FROM ${a} LIMIT 100;`));d&&(d.dataset.key=a);let m=c&&[`lag ${O(c.lag)}`,`${A(c.memory)} in memory`,`${A(c.disk)} on disk`],u=([h])=>l("a",{href:H(t,h),"aria-current":h===this.tabName?"\
page":void 0},Z(h));S(this.head,l("a",{class:"back",href:"#/objects"},"\u2039 All objects"),l("div",{class:"toolbar"},l("h1",{},l("span",{},`${r}.`),s),i.label&&R(i.tone,i.label),d),l("p",{class:"note"},
[Z(o),...m??[]].map(h=>h.replaceAll(" ","\xA0")).join(" \xB7 ")),l("div",{},c?.isBuilt===!1&&!c.error&&l("label",{class:"build"},l("progress",{value:c.progress,max:1}),`The build has read ${Te(c.progress)}\
 of its inputs.`),i.error&&this.tabName!=="errors"&&l("p",{class:"error"},i.error)),l("nav",{class:"tabs","aria-label":"Aspects"},...Kt.filter(([,,h])=>h(t)).map(u))),this.tab.update?.(e,t)}};var mr=10;function ur(n){if(n.length===0)return[l("div",{class:"welcome"},l("h2",{},"This database is empty"),l("p",{},"Create a table, or start the demo, on the ",l("a",{href:"#/sql"},"SQL screen"),"\
."))];let e=["Name",o=>l("a",{href:H(o)},`${o.schema}.${o.name}`)],t=["Status",({health:o})=>R(o.tone,o.label)],r=({dataflow:o})=>o?o.memory+o.disk:0,s=n.filter(o=>r(o)>0).sort((o,i)=>r(i)-r(o)).slice(
0,mr);return[re([...x(n,({type:o})=>o)].map(([o,i])=>[Z(ue(o)),T(i.length)])),N("Problems",_(n.filter(ee),"Nothing is failing or behind.",[e,t,["Error",({health:o})=>o.error,"prose"]])),N("Views with \
the most state",_(s,"No view keeps any state.",[e,t,["Memory",o=>A(o.dataflow?.memory??0),"number"],["Disk",o=>A(o.dataflow?.disk??0),"number"],["Lag",o=>O(o.dataflow?.lag??0),"number"]]))]}var De=class{constructor(e,t,r){
this.client=e;this.edit=r;this.tabs=new j(t),Re(e,t,o=>{this.catalog=o,y(this.trouble),this.draw()},o=>S(this.trouble,L(o)))}client;edit;tree=new Me;trouble=l("div",{class:"remarks"});content=l("div",
{class:"content"},E("Loading\u2026"));element=l("div",{class:"objects screen"},this.tree.element,l("div",{class:"pane"},this.trouble,this.content));tabs;catalog;route={};detail;go(e,t){let r=this.content.
contains(document.activeElement);this.route={id:e?Number(e):void 0,tab:t},this.element.classList.toggle("has-object",!!e),this.closeDetail(),this.draw(),r&&this.detail?.view.focusTab()}closeDetail(){this.
detail&&y(this.content),this.detail=void 0,this.tabs.stop()}draw(){let{catalog:e,client:t,route:r}=this;if(!e)return;let s=[...e.objects.values()];this.tree.update(s,r.id);let o=e.objects.get(r.id??NaN);
if(o?.sqlName!==this.detail?.sqlName&&this.closeDetail(),!o){let i=r.id===void 0?ur(s):[E("This object does not exist. ",l("a",{href:"#/objects"},"All objects"))];return S(this.content,l("div",{class:"\
sections"},l("h1",{class:"unseen"},"Objects"),...i))}this.detail||(this.detail={view:new $e({client:t,signal:this.tabs.begin(),object:o},r.tab,this.edit),sqlName:o.sqlName},y(this.content,this.detail.
view.element)),this.detail.view.update(e,o)}};var hr=50,pr=["from","join","into","update","table","view","subscribe","truncate"],fr=`
  SELECT c.oid AS id, n.nspname AS schema, quote_ident(n.nspname) AS quoted_schema, c.relname AS name,
         quote_ident(c.relname) AS quoted,
         CASE c.relkind WHEN 'm' THEN 'materialized view' WHEN 'v' THEN 'view' ELSE 'table' END AS kind
  FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
  WHERE c.relkind IN ('r', 'p', 'v', 'm') ORDER BY c.oid < 16384, c.relname;
  SELECT attrelid AS id, attname AS name, quote_ident(attname) AS quoted, format_type(atttypid, atttypmod) AS type
  FROM pg_catalog.pg_attribute WHERE attnum > 0 AND NOT attisdropped ORDER BY attrelid, attnum;
  SELECT DISTINCT proname AS name, quote_ident(proname) AS quoted FROM pg_catalog.pg_proc ORDER BY 1`,Ie=class{relations=[];schemas=[];functions=[];async load(e,t){let[r=[],s=[],o=[]]=await e.read(`SE\
T search_path = pg_catalog, freshet_catalog; ${fr}`,t),i=x(s,({id:a})=>a);this.relations=r.map(({id:a,schema:d="",quoted_schema:m="",name:u="",quoted:h="",kind:g=""})=>({schema:d,name:u,quotedName:h,text:[
"public","pg_catalog"].includes(d)?h:`${m}.${h}`,detail:g,columns:(i.get(a)??[]).map(({name:p="",quoted:w="",type:b=""})=>({name:p,text:w,detail:b}))}));let c=new Map(r.map(({schema:a="",quoted_schema:d=""})=>[
a,d]));this.schemas=[...c].map(([a,d])=>({name:a,text:d,detail:"schema"})),this.functions=o.map(({name:a="",quoted:d=""})=>({name:a,text:d,detail:"function"}))}suggest(e,t,r){let s=he(e.slice(0,t)).at(
-1),o=s?.kind==="word"||s?.kind==="quoted"?s:void 0,i=o?.start??t;if(s?.kind==="string"||s?.kind==="comment"||!(r||o||s?.text==="."))return{start:i,suggestions:[]};let a=pe(e),d=a.findLastIndex(v=>v.text===
";"&&v.start<i)+1,m=a.findIndex(v=>v.text===";"&&v.start>=i),u=a.slice(d,m<0?void 0:m),h=o?.text??"",g=h.replaceAll('"',"").toLowerCase(),w=this.candidates(u,u.filter(v=>ie(v)<=i),h).filter(({name:v})=>v.
toLowerCase().startsWith(g)),b=[...x(w,v=>v.text).values()].flatMap(v=>v.slice(0,1)),f=!r&&b.some(v=>v.text===h);return{start:i,suggestions:f?[]:b.slice(0,hr)}}candidates(e,t,r){let s=this.mentioned(e);
if(t.at(-1)?.text==="."){let a=D(t.at(-2)),d=this.relations.filter(({schema:m})=>m===a).map(m=>({...m,text:m.quotedName}));return[...s.get(a)?.columns??[],...d]}if(pr.includes(D(t.at(-1))))return[...this.
relations,...this.schemas];let o=r!==r.toUpperCase(),i=[...Le].map(a=>({name:a,text:o?a:a.toUpperCase(),detail:"keyword"}));return[...[...s.values()].flatMap(a=>a.columns),...i,...this.functions,...this.
relations,...this.schemas]}mentioned(e){let[t,r]=[e.map(D),x(this.relations,({name:o})=>o)],s=new Map;return t.forEach((o,i)=>{let c=t[i-1]==="."?t[i-2]:void 0,a=r.get(o)?.find(m=>c?m.schema===c:m.text===
m.quotedName);if(!a||t[i+1]===".")return;let d=t[i+(t[i+1]==="as"?2:1)]??o;s.set(o,a).set(Le.has(d)?o:d,a)}),s}};var Vt=`
CREATE SCHEMA demo;

CREATE TABLE demo.rivers (id int PRIMARY KEY, name text NOT NULL UNIQUE, flows_into text);
INSERT INTO demo.rivers VALUES
  (0, 'Danube', NULL), (1, 'Inn', 'Danube'), (2, 'Salzach', 'Inn'), (3, 'Saalach', 'Salzach'),
  (4, 'Isar', 'Danube'), (5, 'Loisach', 'Isar'), (6, 'Drava', 'Danube'), (7, 'Mur', 'Drava'),
  (8, 'Sava', 'Danube'), (9, 'Drina', 'Sava'), (10, 'Tara', 'Drina');

CREATE SOURCE demo.clock FROM LOAD GENERATOR COUNTER (TICK INTERVAL '700ms', MAX CARDINALITY 40);
CREATE TABLE demo.ticks FROM SOURCE demo.clock (REFERENCE counter);

CREATE VIEW demo.showers AS
SELECT counter AS shower, name AS river, 1 + counter * 7919 % 23 AS rain
FROM demo.ticks JOIN demo.rivers ON id = counter % 9973 * (counter % 9973) % 101 % 11;

CREATE MATERIALIZED VIEW demo.runoff AS
WITH RECURSIVE runoff (shower, river, rain) AS (
  SELECT shower, river, rain FROM demo.showers
  UNION
  SELECT shower, flows_into, rain
  FROM runoff JOIN demo.rivers ON name = river
  WHERE flows_into IS NOT NULL
)
SELECT * FROM runoff;

CREATE MATERIALIZED VIEW demo.levels AS
SELECT name AS river, flows_into, count(shower) AS showers, coalesce(sum(rain), 0) AS water
FROM demo.rivers LEFT JOIN demo.runoff ON river = name
GROUP BY name, flows_into;`,Gt=`-- Rain keeps falling, and the recursive view demo.runoff carries it downstream.
-- Select this and run it:  UPDATE demo.rivers SET flows_into = 'Isar' WHERE name = 'Sava'
-- To remove the demo:      DROP SCHEMA demo CASCADE
SELECT river, flows_into, showers, water
FROM demo.levels
ORDER BY water DESC;`;function Yt(n){return l("div",{class:"welcome"},l("h2",{},"This database is empty"),l("p",{},"See a result change by itself. In the demo, rain falls on eleven rivers, and a recur\
sive view carries it down to the Danube."),C("Start the demo",n,"primary"),E("It creates the schema ",l("code",{},"demo"),", and nothing else."))}var gr=5e4,Fe=class{constructor(e,t){this.completer=e;this.input.addEventListener("input",r=>{this.paint(),t(this.text),r.inputType==="insertText"||!this.list.hidden&&r.inputType==="deleteContentBackw\
ard"?this.complete(!1):this.closeList()}),this.input.addEventListener("keydown",r=>this.press(r));for(let r of["blur","pointerdown"])this.input.addEventListener(r,()=>this.closeList())}completer;copy=l(
"pre",{"aria-hidden":!0});input=l("textarea",{"aria-label":"SQL","aria-autocomplete":"list","aria-controls":"completions",placeholder:"SELECT \u2026",spellcheck:"false",autocapitalize:"off",autocomplete:"\
off"});list=l("ul",{id:"completions",role:"listbox","aria-label":"Completions",hidden:!0});element=l("div",{class:"editor"},l("div",{},this.copy,this.input),this.list);offer={start:0,suggestions:[]};chosen=0;isDeliberate=!1;get text(){
return this.input.value}set text(e){this.input.value=e,this.input.dispatchEvent(new InputEvent("input"))}get span(){let{selectionStart:e,selectionEnd:t}=this.input;return e===t?{text:this.text,start:0}:
{text:this.text.slice(e,t),start:e}}focus(e){this.input.focus(),e!==void 0&&this.input.setSelectionRange(e,e)}paint(e){y(this.copy,q(this.text,e)," "),this.copy.querySelector("mark")?.scrollIntoView({
block:"nearest"})}complete(e){if(this.text.length>gr)return;if(this.offer=this.completer.suggest(this.text,this.input.selectionStart,e),this.offer.suggestions.length===0)return this.closeList();let t=(o,i)=>{
let c=a=>{a.preventDefault(),this.accept(o)};return l("li",{id:`completion-${i}`,role:"option",onpointerdown:c},l("span",{},o.text),l("small",{},o.detail))};y(this.list,...this.offer.suggestions.map(t)),
[this.list.hidden,this.isDeliberate]=[!1,e];let{left:r,bottom:s}=this.boxAt(this.offer.start);this.list.style.left=`${Math.max(Math.min(r-8,innerWidth-this.list.offsetWidth-8),0)}px`,this.list.style.top=
`${s+4}px`,this.choose(0)}boxAt(e){let[t,r]=[document.createTreeWalker(this.copy,NodeFilter.SHOW_TEXT),new Range];for(let s=e,o;(o=t.nextNode())instanceof Text&&s>=0;s-=o.length)s>=o.length||(r.setStart(
o,s),r.setEnd(o,s+1));return r.getBoundingClientRect()}choose(e){let t=[...this.list.children];this.chosen=(e+t.length)%t.length,t.forEach((r,s)=>r.ariaSelected=String(s===this.chosen)),t[this.chosen]?.
scrollIntoView({block:"nearest"}),this.input.setAttribute("aria-activedescendant",`completion-${this.chosen}`)}accept({text:e}){this.input.setSelectionRange(this.offer.start,this.input.selectionStart),
document.execCommand("insertText",!1,e),this.closeList()}closeList(){this.list.hidden=!0,this.input.removeAttribute("aria-activedescendant")}press(e){let{key:t}=e,r=this.offer.suggestions[this.chosen],
s=!e.ctrlKey&&!e.metaKey&&!e.shiftKey;if(e.ctrlKey&&t===" ")this.complete(!0);else{if(this.list.hidden||!r||e.isComposing)return;if(t==="ArrowDown"||t==="ArrowUp")this.isDeliberate=!0,this.choose(this.
chosen+(t==="ArrowDown"?1:-1));else if(s&&(t==="Tab"||t==="Enter"&&this.isDeliberate))this.accept(r);else if(t==="Escape")this.closeList();else{t.length>1&&t!=="Backspace"&&t!=="Shift"&&this.closeList();
return}}e.preventDefault()}};var br=100,vr=2e4;function Qt(n){return n.length<=vr&&!/password|secret/i.test(n)}var He=class{constructor(e){this.user=e}user;get draft(){return K("sessionStorage",`draft.${this.user}`)??""}set draft(e){
V("sessionStorage",`draft.${this.user}`,Qt(e)?e:"")}get entries(){return(K("localStorage",`history.${this.user}`)??"").split("\0").filter(Boolean)}set entries(e){V("localStorage",`history.${this.user}`,
e.slice(0,br).join("\0"))}add(e){Qt(e)&&(this.entries=[e,...this.entries.filter(t=>t!==e)])}browse(e){let t=l("div",{class:"history"}),r=l("input",{type:"search",placeholder:"Search","aria-label":"Sea\
rch the history",autofocus:!0}),s=a=>l("button",{type:"button",onclick:()=>{c.close(),e(a)}},l("pre",{},q(a.slice(0,500)))),o=()=>{let a=this.entries.filter(d=>d.toLowerCase().includes(r.value.toLowerCase()));
y(t,...a.map(s),a.length===0&&E("No statements."))},i=C("Clear history",()=>{this.entries=[],o()});r.addEventListener("input",o),o();let c=B("History",l("div",{class:"toolbar"},r,i),t)}};function Xt(n,e,t){let r=Ge(n).filter(({kind:c})=>c==="word"),s=r.find(c=>D(c)===e);if(!s)return[];let o=r.find(c=>c.start>s.start&&t.includes(D(c))),i=e==="order"?2:1;return Ye(n.slice(n.indexOf(s)+i,
o&&n.indexOf(o)),",")}function yr(n,e,t){let r=()=>t.findIndex(({name:c})=>c===n.at(-1));if(n.length===1)return/^\d+$/.test(n[0]??"")?Number(n[0])-1:r();let s=c=>{let a=c.slice(n.length);return n.every(
(d,m)=>c[m]===d)&&a.length<=(a[0]==="as"?2:1)},o=e.length===t.length?e.findIndex(s):-1,i=n.length===3&&n[1]===".";return o<0&&i&&e.some(c=>c.at(-1)==="*")?r():o}function Jt(n,e){let t=pe(n),r=Xt(t,"se\
lect",["from","order","union"]).map(o=>o.map(D)),s=Xt(t,"order",["limit","offset","fetch","for"]).map(o=>{let i=o.map(D),c=i.at(-2)==="nulls"?i.splice(-2)[1]:void 0,a=["asc","desc"].includes(i.at(-1)??
"")&&i.pop()==="desc";return{column:yr(i,r,e),descending:a,nullsFirst:c?c==="first":a}});return s.every(({column:o})=>o in e)?s:void 0}var wr=100,Er=10,Pe=class{constructor(e,t,r){this.client=e;this.signal=t;this.onPanel=r}client;signal;onPanel;panels=[];messages=l("ul",{class:"tags"});dropping=new AbortController;open;pid;started=performance.
now();isCancelled=!1;async send(e){try{await this.client.stream({sql:e},AbortSignal.any([this.signal,this.dropping.signal]),t=>this.take(t))}catch(t){if(this.open?.setStatus(R("warn","Incomplete")),!(t instanceof
F)&&!this.dropping.signal.aborted)throw t;let r=t instanceof F?t.message:"The connection was closed.";throw new Error(`${r} What these statements wrote may or may not have been committed.`,{cause:t})}}cancel(){
let e=()=>this.dropping.abort();if(this.pid===void 0||this.isCancelled)return e();this.isCancelled=!0,this.client.read(`SELECT pg_catalog.pg_cancel_backend(${this.pid})`,this.signal).catch(e)}take({pid:e,
columns:t,row:r,tag:s,notice:o}){this.pid??=e,t&&(this.open=new de(new ce(t)),this.open.setStatus(R("busy","Receiving")),this.panels.push(this.open)>Er&&this.panels.shift(),this.onPanel()),r&&(this.open?.
rows.append(r),this.open?.refresh()),s&&(this.open&&this.open.setStatus(`in ${O((performance.now()-this.started)/1e3)}`),(!this.open||!/^(SELECT|SHOW|EXPLAIN)/.test(s))&&this.say(l("li",{},s)),this.open=
void 0),o&&this.say(l("li",{class:"notice"},[`${o.severity}: ${o.message}`,o.detail,o.hint].filter(Boolean).join(`
`)))}say(e){this.messages.append(e),this.messages.childElementCount>wr&&this.messages.firstElementChild?.remove()}};var en=["select","with","values","table","("],Zt=[...en,"show","explain"],Sr=["create","alter","drop","do","call"],xr=3e4,Tr=navigator.userAgent.includes("Mac")?"\u2318":"Ctrl",Be=class{constructor(e,t){
this.client=e;this.signal=t;[this.following,this.learning]=[new j(t),new j(t)],this.history=new He(e.login.user),this.editor=new Fe(this.completer,o=>this.history.draft=o),this.editor.text=this.history.
draft,this.editor.element.addEventListener("keydown",()=>{performance.now()-this.learnedAt>xr&&this.learnNames()}),this.cancelButton.disabled=!0;let r=l("div",{class:"toolbar"},this.runButton,this.cancelButton,
l("label",{class:"switch"},this.liveSwitch,"Live"),l("span",{class:"keys"},l("kbd",{},`${Tr}+Enter`)," runs the selection, or everything"),C("History",()=>this.history.browse(o=>this.edit(o)))),s=o=>{
o.key==="Enter"&&(o.ctrlKey||o.metaKey)?(o.preventDefault(),this.submit()):o.key==="Escape"&&!o.defaultPrevented&&this.run?.cancel()};this.element=l("div",{class:"sql screen",onkeydown:s},l("h1",{class:"\
unseen"},"SQL"),this.editor.element,r,this.messages,this.results)}client;signal;completer=new Ie;history;editor;runButton=C("Run",()=>{this.submit()},"primary");cancelButton=C("Cancel",()=>this.run?.cancel());liveSwitch=l(
"input",{type:"checkbox",role:"switch",onchange:()=>this.toggleLive()});messages=l("div",{class:"messages","aria-live":"polite"});results=l("div",{class:"results"});element;following;learning;learnedAt=0;run;lastQuery;hasOutput=!1;enter(){
this.learnNames(),!this.hasOutput&&Ke(this.signal,async()=>{let[e]=await this.client.read("SELECT id FROM freshet_catalog.objects LIMIT 1",this.signal);if(this.hasOutput)return;let t=E("Run a query to\
 see its rows here. Switch on Live, and they change as the data does.");y(this.results,e?.length===0?Yt(()=>{this.startDemo()}):l("div",{class:"welcome"},t))})}edit(e){this.editor.text=e,this.editor.focus(
e.length)}focus(){this.editor.focus()}learnNames(){let e=this.learning.begin();this.learnedAt=performance.now(),Ke(e,()=>this.completer.load(this.client,e))}async startDemo(){this.run||!await this.execute(
{text:Vt,start:0})||(this.edit(Gt),this.liveSwitch.checked=!0,await this.submit())}async submit(){let{span:e}=this.editor,t=fe(e),r=t.at(-1);if(this.run||!r)return;this.history.add(e.text.trim()),this.
editor.paint();let s=Zt.includes(r.firstWord);if(s&&(this.lastQuery=e),y(this.messages),!s||!this.liveSwitch.checked){await this.execute(e);return}let o={text:e.text.slice(0,r.start-e.start),start:e.start};
(t.length===1||await this.execute(o))&&this.follow(e)}async execute(e){let t=new Pe(this.client,this.signal,()=>{this.following.stop(),y(this.results,...t.panels.map(s=>s.element)),this.results.scrollTop=
this.results.scrollHeight});(!this.liveSwitch.checked||!this.hasOutput)&&y(this.results);let r=l("p",{class:"note waiting"},"Running\u2026");y(this.messages,t.messages,r),this.setRun(t);try{return await t.
send(e.text),!0}catch(s){return this.report(s,e.text,0,e),!1}finally{r.remove(),this.setRun(void 0),fe(e).some(({firstWord:s})=>Sr.includes(s))&&this.learnNames()}}setRun(e){[this.run,this.hasOutput]=
[e,!0],this.runButton.ariaDisabled=String(e!==void 0),this.cancelButton.disabled=!e}toggleLive(){if(!this.liveSwitch.checked)return this.following.stop();let{span:e}=this.editor,t=Zt.includes(fe(e).at(
-1)?.firstWord??"")?e:this.lastQuery;!t||this.run||(y(this.messages),this.follow(t))}follow(e){let t=fe(e),r=t.pop();if(!r)return;let s=t.map(({firstWord:d,text:m})=>d==="set"?`${m};`:"").join(""),o=`${s}\
SUBSCRIBE (`,i=en.includes(r.firstWord)?`${o}${r.text}) WITH (PROGRESS)`:void 0,c=new me(this.client,{subscription:i,query:s+r.text,order:d=>Jt(r.text,d)},d=>y(this.results,d.element));this.hasOutput=
!0;let a=l("p",{class:"note waiting"},"Waiting for the first rows\u2026 Switch Live off to stop.");y(this.results,a),c.follow(this.following.begin()).catch(d=>this.report(d,c.sent,(c.sent===i?o:s).length,
r)).finally(()=>a.remove())}report(e,t,r,s){let o=e instanceof k?e.report.position:void 0,i;if(o!==void 0&&this.editor.text.startsWith(s.text,s.start)){let c=Array.from(t).slice(0,o-1).join("").length,
a=s.start+Math.min(Math.max(c-r,0),s.text.length),d=this.editor.text.slice(0,a).split(`
`);this.editor.paint(a),i=C(`Line ${d.length}, column ${Array.from(d.at(-1)??"").length+1}`,()=>this.editor.focus(a))}this.messages.append(L(e,i)),this.messages.scrollTop=this.messages.scrollHeight}};var{style:we}=document.documentElement;function tn(){we.colorScheme=K("localStorage","theme")??""}function nn(){let n=()=>{let t=we.colorScheme?we.colorScheme==="dark":matchMedia("(prefers-color-schem\
e: dark)").matches;we.colorScheme=t?"light":"dark",V("localStorage","theme",we.colorScheme)},e="Switch between light and dark";return l("button",{type:"button",class:"theme",title:e,"aria-label":e,onclick:n})}var rn=["SQL","Objects","Lineage","Health"];function sn({client:n,databases:e},t,r){let{user:s,database:o}=n.login,i=rn.map(f=>l("a",{href:`#/${f.toLowerCase()}`},f)),c=l("select",{"aria-label":"Datab\
ase",onchange:()=>r.switchDatabase(c.value)},...e.map(f=>l("option",{value:f,selected:f===o},f))),a=l("header",{class:"top"},l("span",{class:"brand"},l("img",{src:"icon.svg",alt:""}),"Freshet"),l("nav",
{class:"tabs","aria-label":"Screens"},...i),l("div",{class:"account"},c,l("span",{class:"role",title:"Role"},`as ${s}`),C("Log out",r.logOut),nn())),d=l("p",{class:"away",role:"alert",hidden:!0},"The \
server is unreachable. What you see may be out of date. Reconnecting\u2026");n.onReachable=f=>d.hidden=f;let m=new Be(n,t),u=l("main",{},m.element),[h,g]=[new Se(n,t),new j(t)],p,w=f=>{history.pushState(
null,"","#/sql"),b(),m.edit(f)},b=()=>{let[,f,v,M]=location.hash.split("/"),$=rn.find(U=>U.toLowerCase()===f)??"SQL";document.title=`${$} \xB7 Freshet`;for(let U of i)U.ariaCurrent=U.text===$?"page":null;
if(p&&$==="Objects")return p.go(v,M);let X=g.begin();m.element.nextElementSibling?.remove(),m.element.hidden=$!=="SQL",p=$==="Objects"?new De(n,X,w):void 0,p?.go(v,M),p?u.append(p.element):$==="Lineag\
e"?u.append(Mt(n,X)):$==="Health"?u.append(xt(n,X,h)):m.enter()};addEventListener("hashchange",b,{signal:t}),y(document.body,a,d,u),b(),matchMedia("(hover: hover)").matches&&m.focus()}function st(n){let{client:e}=n,t=new AbortController,r=s=>{t.abort(),Ue(e.login,s,st)};e.onRefused=r,sn(n,t.signal,{logOut:()=>r(),switchDatabase:s=>{t.abort(),on({...e.login,database:s})}})}function on(n){
We(n).then(st,e=>Ue(n,ut(e)?void 0:e,st))}tn();on(mt());
