-- Holds GPU jobs as they are submitted, so that none starts before gpuherd's connector has seen it.
-- Put it beside slurm.conf, and set JobSubmitPlugins=lua there. A site that has a script already
-- can call hold_for_gpuherd and guard_for_gpuherd from its own two functions.

-- The same as the connector's --manage.
local MANAGED_PARTITIONS = { "gpu" }
-- Who may release such a job: root, and the connector's user if that is another.
local ADMINISTRATOR_UIDS = { [0] = true }
-- Longer than the connector's interval.
local HEAD_START_SECONDS = 60

local RELEASE = 4294967295

local function is_managed(partitions)
  for name in string.gmatch(partitions or "", "[^,]+") do
    for _, managed in ipairs(MANAGED_PARTITIONS) do
      if name == managed then return true end
    end
  end
  return false
end

local function asks_for_gpus(job)
  for _, field in ipairs({ "tres_per_node", "tres_per_job", "tres_per_task", "tres_per_socket" }) do
    if string.find(job[field] or "", "gpu", 1, true) then return true end
  end
  return false
end

local function default_partition(partitions)
  for name, partition in pairs(partitions) do
    if partition.flag_default == 1 then return name end
  end
end

function hold_for_gpuherd(job, partitions)
  local is_held_by_owner = job.priority == 0
  if asks_for_gpus(job) and not job.reservation and not is_held_by_owner
      and is_managed(job.partition or default_partition(partitions)) then
    job.priority = 0
    job.admin_comment = "gpuherd: It waits for gpuherd. [new]"
  end
  return slurm.SUCCESS
end

function guard_for_gpuherd(change, job, uid)
  if ADMINISTRATOR_UIDS[uid] or not is_managed(change.partition or job.partition) then
    return slurm.SUCCESS
  end
  local stage = string.match(job.admin_comment or "", "^gpuherd: .* %[(%a+)[^%[]*%]$")
  if stage == nil then
    -- Its owner releases it or moves it here, and the connector needs time to take it.
    if asks_for_gpus(job) and (change.priority == RELEASE or change.partition) then
      change.begin_time = math.max(change.begin_time or 0, os.time() + HEAD_START_SECONDS)
    end
  elseif stage ~= "free" and change.priority == RELEASE then
    -- Slurm counts the hold above, and that of a requeue, as the owner's own.
    slurm.log_user("This job waits for gpuherd, which will release it.")
    return slurm.ESLURM_ACCESS_DENIED or slurm.ERROR
  end
  return slurm.SUCCESS
end

function slurm_job_submit(job, partitions, _)
  return hold_for_gpuherd(job, partitions)
end

function slurm_job_modify(change, job, _, uid)
  return guard_for_gpuherd(change, job, uid)
end
