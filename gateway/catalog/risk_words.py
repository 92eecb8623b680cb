"""The English and Chinese words by which `risks` guesses what an operation does."""

import re
from functools import cache

from discovery.names import snake_case


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


READS = _set("""
    get list search find query fetch retrieve read show view describe count lookup browse preview download watch inspect
    calculate estimate
    查询 获取 搜索 检索 查找 查看 读取 预览 下载 统计 计算 试算
""")
ENDS_A_READ = _set("""
    list search query retrieve count preview status history details detail info stats statistics progress result results
    查询 搜索 列表 详情 明细 统计 历史 进度 结果 分页 状态 记录 信息
""")
DELETES = _set("""
    delete del remove destroy purge erase wipe truncate prune drop clear
    删除 移除 清空 清除 清理 销毁
""")
ACTS = DELETES | _set("""
    create add insert save edit modify cancel reset revoke approve reject enable disable activate deactivate send resend
    submit publish unpublish restart reboot shutdown terminate kill suspend resume pause execute unsubscribe subscribe
    logout logoff signout unlock assign unassign rename upsert regenerate rotate flush invalidate withdraw confirm
    freeze unfreeze unblock unban unbind unlink renew redeem
    创建 新建 新增 添加 保存 编辑 修改 更改 取消 撤销 作废 重置 驳回 启用 禁用 停用 激活 发送 提交 重启 终止 暂停
    退订 注销 退出 登出 解锁 绑定 解绑 下单 上架 下架 领取 冻结 解冻 挂失 封禁 解封 拉黑 销户 开户 续费 核销
""")
MAY_ACT = _set("""
    update set start stop run trigger sync refresh reload lock close move import upload install deploy refund transfer
    charge pay register mark apply toggle change
    更新 设置 启动 停止 执行 触发 同步 刷新 锁定 关闭 导入 上传 部署 退款 转账 支付 付款 扣款
    提现 充值 注册 审核 审批 发布 确认
""")
"""Each is a noun as often as a verb, as in "refund status"."""
BULK = _set("bulk batch mass 批量")
ALL = _set("all 全部 所有")
MONEY = _set("""
    pay payment payout refund charge withdraw withdrawal deposit topup remit remittance disburse disbursement donation
    支付 付款 退款 转账 提现 充值 扣款 打款 汇款
""")
MAY_BE_MONEY = _set(
    "transfer capture credit debit invoice transaction order balance wallet reversal 订单 余额 交易 下单"
)
"""These mean money only beside an amount."""
AMOUNTS = _set("amount amt money 金额")
OF_THE_WHOLE = MONEY | MAY_BE_MONEY | _set("total trade txn trans 总")
"""What may stand before such a word. `fee_amount` is no measure of a payment."""
POWERS = _set("""
    admin administrator role permission privilege acl rbac impersonate impersonation sudo
    管理员 角色 权限 授权
""")
CREDENTIALS = _set(
    "password passwd pwd credential secret apikey accesskey privatekey accesstoken 密码 口令 密钥 凭证 令牌"
)
SECRETS = _set("""
    password passwd pwd passcode passphrase secret pin cvv cvc otp apikey secretkey privatekey accesskey accesstoken
    refreshtoken authtoken apitoken bearertoken securitycode cardnumber
    密码 口令 密钥 私钥 验证码 卡号
""")
USERS = _set("userid uid customerid memberid ownerid operatorid buyerid 用户id 用户编号 会员id 客户id 客户编号")
TENANTS = _set("tenant tenantid orgid organizationid organisationid companyid 租户 租户id 租户编号")

_KNOWN = (
    READS | ENDS_A_READ | ACTS | MAY_ACT | BULK | ALL | MONEY | MAY_BE_MONEY | AMOUNTS | POWERS | CREDENTIALS | SECRETS
)
_CHINESE = "|".join(sorted((word for word in _KNOWN if not word.isascii()), key=lambda word: (-len(word), word)))
_PIECE = re.compile(rf"[A-Za-z0-9]+|{_CHINESE}|[一-鿿]")


def words_of(text: str) -> list[str]:
    """Chinese has no spaces, so its known words are picked out, and each other character stands alone."""
    pieces = (snake_case(it).split("_") if it.isascii() else [it] for it in _PIECE.findall(text))
    words: list[str] = []
    for word in (word for piece in pieces for word in piece):
        if words and (joined := singular(words[-1] + word)) in _KNOWN and joined.isascii():
            words[-1] += word  # As in "api key" and "log out".
        else:
            words.append(word)
    return words


@cache
def _singulars() -> dict[str, str]:
    endings = ((word, "es" if word.endswith(("s", "sh", "ch")) else "s") for word in _KNOWN if word.isascii())
    return {word + ending: word for word, ending in endings}


def singular(word: str) -> str:
    """Without the ending of a plural or of a verb's third person, if the word is known."""
    return word if word in _KNOWN else _singulars().get(word, word)
